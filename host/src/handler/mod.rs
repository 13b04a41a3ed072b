//! The user's code: an async function, or a service behind HTTP.

pub mod http;

use crate::model::{Error, Message};

/// Handles one message. Any `async fn(Message) -> Result<(), Error>` is a handler.
///
/// Calls for different keys run at the same time. `Ok` finishes the message. An error, a panic or
/// a call that outlasts the timeout goes to the policy. A message can come again after a crash, so
/// make its effect idempotent: [`Message::id`] is the same each time.
pub trait Handler: Send + Sync + 'static {
    /// The future is dropped if the call times out.
    fn handle(&self, message: Message) -> impl Future<Output = Result<(), Error>> + Send;
}

impl<F, Fut> Handler for F
where
    F: Fn(Message) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Error>> + Send,
{
    fn handle(&self, message: Message) -> impl Future<Output = Result<(), Error>> + Send {
        self(message)
    }
}
