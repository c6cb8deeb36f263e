mod includes;
mod profiles;

use std::sync::Arc;

use sensor_core::profile::{Parties, Profile};

use super::*;
use crate::config::Config;

const BACKOFF: &str = "transport_lbtrm_nak_backoff_interval";

fn parse(text: &str) -> Result<UmConfig> {
    UmConfig::parse(text, None)
}

fn config(file: UmConfig) -> Config {
    let mut config = Config::default();
    config.apply_um(file).unwrap();
    config
}

fn parties<'a>(topics: &'a [&'a str]) -> Parties<'a> {
    let (source, group) = ("10.1.1.1:14390".parse().unwrap(), "239.1.1.1:14400".parse().unwrap());
    Parties { source, group, topics, receiver: None }
}

fn profile(text: &str, topics: &[&str]) -> Arc<Profile> {
    config(parse(text).unwrap()).core().profiles.find(&parties(topics))
}

fn backoffs(text: &str) -> Vec<u64> {
    profile(text, &[]).values(BACKOFF).to_vec()
}

fn error_of(text: &str) -> String {
    parse(text).unwrap_err().to_string()
}

fn options(value: u64) -> String {
    format!(
        r#"<options type="receiver"><option name="{BACKOFF}" default-value="{value}"/></options>"#
    )
}

/// With the templates `a`, of 300, and `b`, of 400.
fn xml(applications: &str) -> String {
    format!(
        r#"<um-configuration version="1.0"><templates>
        <template name="a">{}</template><template name="b">{}</template>
        </templates><applications>{applications}</applications></um-configuration>"#,
        options(300),
        options(400)
    )
}

#[test]
fn the_last_flat_line_counts() {
    let text = format!(
        "receiver {BACKOFF} 300\ncontext unknown_option a=b c\n\tRECEIVER\u{a0}{}\t400# why\n\
         #receiver {BACKOFF} 500\nreceiver transport_lbtru_nak_backoff_interval 600",
        BACKOFF.to_uppercase()
    );
    assert_eq!(backoffs(&text), [400]);
    assert_eq!(backoffs("source transport lbtrm"), [200]);
}

#[test]
fn the_wrong_scope_has_no_effect_and_is_pointed_out() {
    let in_xml = xml(r#"<application template="a"/>"#).replacen("receiver", "source", 1);
    for text in [format!("\nsource {BACKOFF} 400"), in_xml] {
        assert_eq!(backoffs(&text), [200]);
        let warnings = parse(&text).unwrap().warnings.0;
        assert!(warnings[0].starts_with("line 2: ") && warnings[0].ends_with("is `receiver`"));
    }
}

#[test]
fn a_bad_value_is_refused_with_its_line() {
    for value in ["400ms", "400 ms", "1,000", "1 000", "0.4", "-1", "\"400\"", "= 400", ""] {
        let error = error_of(&format!("# timers\nreceiver {BACKOFF} {value}"));
        assert!(error.starts_with(&format!("line 2: {BACKOFF} is `{value}`; write")), "{error}");
    }
    assert!(error_of(&format!("receiver {BACKOFF} 0")).ends_with("at least 1"));
    assert!(error_of(&format!("\n{}", xml("").replace("400", "4s"))).starts_with("line 3: "));
}

#[test]
fn a_timer_on_a_malformed_line_is_not_passed_over() {
    for line in ["NAME 400", "reciever NAME 400", "receiver NAME=400", "receiver,NAME,400"] {
        let text = format!("source transport lbtrm\n{}", line.replace("NAME", BACKOFF));
        assert!(error_of(&text).starts_with("line 2: not `scope option value`"), "{line}");
    }
}

#[test]
fn other_files_are_refused() {
    for text in ["", "# nothing", "[timers]\na = 1", "source env\nmake\nmake test", "<html/>"] {
        assert!(error_of(text).starts_with("this is no UM config"), "{text}");
    }
}

#[test]
fn later_templates_and_inner_elements_override() {
    let in_context = |inner: &str| {
        format!(r#"<application template="a"><contexts>{inner}</contexts></application>"#)
    };
    let topic = |attributes: &str| {
        let topic = format!("<topic {attributes}>{}</topic>", options(700));
        in_context(&format!("<context><receivers>{topic}</receivers></context>"))
    };
    for (applications, expected) in [
        (r#"<application template="a"/>"#.to_owned(), &[300][..]),
        (r#"<application template="b, a"/>"#.to_owned(), &[300]),
        (r#"<application template="b"/><application name="plain"/>"#.to_owned(), &[200, 400]),
        (in_context(r#"<context template="b"/>"#), &[400]),
        (in_context(r#"<context name="29west_statistics_context" template="b"/>"#), &[300]),
        (topic(r#"topicname="prices""#), &[300, 700]),
        (topic(r#"pattern="^.*$""#), &[700]),
        (topic(r#"topicname="prices" rule="deny""#), &[300]),
        (String::new(), &[300, 400]),
    ] {
        assert_eq!(backoffs(&xml(&applications)), expected, "{applications}");
    }
}

#[test]
fn a_doctype_and_its_entities_are_read() {
    let doctype = r#"<!DOCTYPE um-configuration SYSTEM "um.dtd" [<!ENTITY slow "900">]>"#;
    let body = xml(r#"<application template="b"/>"#).replace("400", "&slow;");
    assert_eq!(backoffs(&format!("\n<?xml version=\"1.0\"?>{doctype}{body}")), [900]);
}

#[test]
fn broken_xml_is_refused_with_its_line() {
    assert!(error_of(&xml(r#"<application template="c"/>"#)).starts_with("line 3: there is no"));
    assert!(error_of(&xml("<application>")).starts_with("line 3: mend the XML"));
    assert!(error_of(&xml("").replace("default-value", "value")).contains("default-value="));
}
