//! TLS, users and permissions.

use std::fs;

use lapin::types::{AMQPValue, FieldTable};

use super::bodies;
use crate::support::rabbitmq::{Node, keyed, text};
use crate::support::{Rig, certify, wait_until};

#[test]
#[ignore = "needs RabbitMQ"]
fn amqps_works_with_a_private_authority_and_a_client_certificate() {
    let node = Node::start_with(|dir, port| {
        ["ca", "server", "guest"].into_iter().for_each(|name| certify(dir, name));
        let (at, port) = (dir.display(), port + 3);
        let settings = format!(
            "listeners.ssl.default = 127.0.0.1:{port}\n\
             ssl_options.cacertfile = {at}/ca.pem\n\
             ssl_options.certfile = {at}/server.pem\n\
             ssl_options.keyfile = {at}/server.key\n\
             ssl_options.verify = verify_peer\n\
             ssl_options.fail_if_no_peer_cert = true\n\
             ssl_cert_login_from = common_name\n\
             auth_mechanisms.1 = PLAIN\n\
             auth_mechanisms.2 = EXTERNAL\n"
        );
        fs::write(dir.join("extra.conf"), settings).unwrap();
    });
    let rig = Rig::on(node.site(1));
    let (at, port) = (node.dir().display(), node.port + 3);
    // The node counts as started once its plain listener is up.
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    rig.configure(&format!(
        "source.url = 'amqps://nobody@127.0.0.1:{port}/?auth_mechanism=external'"
    ));
    rig.service.fail("B1", 400);
    rig.produce("A1 B1");

    let untrusted = rig.retake("run --drain");
    assert!(
        untrusted.code == Some(1) && untrusted.stderr.contains("UnknownIssuer"),
        "{untrusted:?}"
    );
    rig.configure(&format!("source.tls.ca = '{at}/ca.pem'"));
    let anonymous = rig.retake("run --drain");
    assert!(
        anonymous.code == Some(1) && anonymous.stderr.contains("cannot connect"),
        "{anonymous:?}"
    );
    rig.configure(&format!("[source.tls]\ncert = '{at}/guest.pem'\nkey = '{at}/guest.key'"));
    rig.drain();
    assert_eq!(rig.service.story("A"), "A1");
    assert_eq!(rig.held(), "B1:dead");
    rig.wait_for_dead_letters("B1");
}

/// The consumer has only the permissions that the manual asks for, and its first node is down.
#[test]
#[ignore = "needs RabbitMQ"]
fn a_copy_made_by_another_user_reaches_only_its_queue_and_does_not_expire() {
    let node = Node::start();
    let rig = Rig::on(node.site(1));
    let (queue, name, port) = (&rig.site.queues[0], &rig.name, node.port);
    node.ctl(&["add_user", "billing", "secret"]);
    let (own, read) = (format!("^{queue}\\.{name}\\."), format!("^{queue}($|\\.{name}\\.)"));
    node.ctl(&["set_permissions", "billing", &own, "^amq\\.default$", &read]);
    let urls = [port + 3, port].map(|port| format!("amqp://billing:secret@127.0.0.1:{port}"));
    rig.configure(&format!("source.url = {urls:?}"));

    let other = format!("{queue}.other");
    rig.site.declare(&other, FieldTable::default());
    let cc = AMQPValue::FieldArray(vec![text(&other)].into());
    let sent = keyed("A", [("CC", cc.clone())]).with_user_id("guest".into());
    rig.site.enqueue(sent.with_expiration("600000".into()), "A1");
    rig.service.fail("A1", 400);
    rig.drain();

    assert_eq!(bodies(&rig, &other), "A1", "only the publisher's own");
    let [copy] = &rig.site.deliveries(&rig.dlq())[..] else { panic!("there is not one copy") };
    assert_eq!((copy.properties.expiration(), copy.properties.user_id()), (&None, &None));
    let headers = copy.properties.headers().as_ref().unwrap().inner();
    let moved = ["retake-cc", "retake-expiration", "retake-user-id"].map(|name| &headers[name]);
    assert_eq!(moved, [&cc, &text("600000"), &text("guest")]);

    rig.retake("dlq discard --all --yes").ok();
    rig.drain();
    assert_eq!(bodies(&rig, &rig.dlq()), "");
}
