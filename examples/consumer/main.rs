//! A library consumer. The config that its argument names picks the broker.

use retake::{Config, Consumer, Error, Message};

async fn charge(message: Message) -> Result<(), Error> {
    let order: serde_json::Value = message.json()?;
    let amount = order["amount"].as_u64().ok_or_else(|| Error::permanent("no amount"))?;
    println!("charged {amount} for {}", message.id());
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let path = std::env::args().nth(1).unwrap_or("retake.toml".into());
    Consumer::new(Config::load(path)?).run(charge).await?;
    Ok(())
}
