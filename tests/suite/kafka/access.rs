//! TLS with a private authority, SASL SCRAM, and client certificates.

use std::fs;

use crate::support::kafka::{Kafka, Node};
use crate::support::{Rig, certify};

const PASSWORD: &str = "correct-horse";

#[test]
#[ignore = "needs Kafka"]
fn scram_over_tls_and_client_certificates_work_and_refusals_are_clear() {
    let mut node = Node::new();
    let dir = node.dir.path().to_owned();
    ["ca", "server", "client"].into_iter().for_each(|name| certify(&dir, name));
    let read = |name| fs::read_to_string(dir.join(name)).unwrap();
    fs::write(dir.join("store.pem"), read("server.key") + &read("server.pem")).unwrap();
    let dir = dir.display();
    node.set(format!("ssl.keystore.type=PEM\nssl.keystore.location={dir}/store.pem"));
    node.set(format!("ssl.truststore.type=PEM\nssl.truststore.location={dir}/ca.pem"));
    node.set("ssl.client.auth=required\nsasl.enabled.mechanisms=SCRAM-SHA-512");
    node.set(
        "listener.name.extra1.scram-sha-512.sasl.jaas.config=\
         org.apache.kafka.common.security.scram.ScramLoginModule required;",
    );
    let [scram, mutual] = ["SASL_SSL", "SSL"].map(|protocol| node.listen(protocol, |port| port));
    node.start();
    let user = "--alter --entity-type users --entity-name billing --add-config";
    node.tool("kafka.admin.ConfigCommand", &format!("{user} SCRAM-SHA-512=[password={PASSWORD}]"));

    let rig = |port: u16, properties: &str| {
        let rig = Rig::on(Box::new(Kafka::at(&node.address(), 1, 1)));
        rig.configure(&format!(
            "source.brokers = '127.0.0.1:{port}'\n[source.properties]\n{properties}"
        ));
        rig
    };
    let trust = format!("'ssl.ca.location' = '{dir}/ca.pem'");
    let sign_in = |password: &str| {
        format!(
            "'security.protocol' = 'SASL_SSL'\n'sasl.mechanism' = 'SCRAM-SHA-512'
            'sasl.username' = 'billing'\n'sasl.password' = '{password}'"
        )
    };
    let certificate = format!(
        "'security.protocol' = 'SSL'\n'ssl.key.location' = '{dir}/client.key'
        'ssl.certificate.location' = '{dir}/client.pem'"
    );

    for (port, properties) in [(scram, sign_in(PASSWORD)), (mutual, certificate)] {
        let rig = rig(port, &format!("{properties}\n{trust}"));
        rig.service.fail("A1", 400);
        rig.produce("A1 A2");
        let first = rig.retake("run --drain --log-level trace");
        // These exit while their clients' threads are still inside OpenSSL.
        (0..10).for_each(|_| assert_ne!(rig.retake("dlq list").ok(), ""));
        rig.service.heal();
        rig.retake("dlq redrive --all --yes").ok();
        rig.drain();
        assert_eq!(rig.service.story("A"), "A1! A1 A2");
        rig.wait_for_dead_letters("A1");
        assert!(!format!("{first:?}{:?}", rig.retake("check")).contains(PASSWORD));
    }

    let refused = [
        (format!("{}\n{trust}", sign_in("wrong-horse")), "authentication"),
        (sign_in(PASSWORD), "certificate"),
    ];
    let refused = refused.map(|(properties, cause)| (rig(scram, &properties), cause));
    let runs = refused.each_ref().map(|(rig, _)| rig.spawn(rig.command("check")));
    for (run, (_, cause)) in runs.into_iter().zip(&refused) {
        let exit = run.exit();
        let said = format!("{}{}", exit.stdout, exit.stderr).to_lowercase();
        assert!(exit.code == Some(1) && said.contains(cause) && !said.contains("horse"), "{said}");
    }
}
