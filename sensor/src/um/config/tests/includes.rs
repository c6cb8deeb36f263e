use tempfile::TempDir;

use super::*;

fn include(href: &str) -> String {
    format!(r#"<xi:include xmlns:xi="http://www.w3.org/2003/XInclude" href="{href}"/>"#)
}

/// Reads a config whose one application holds `inner`, on line 3.
fn read(inner: &str, files: &[(impl AsRef<Path>, String)]) -> Result<UmConfig> {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("sub")).unwrap();
    let (main, text) =
        (folder.path().join("um.xml"), xml(&format!("<application>{inner}</application>")));
    std::fs::write(&main, &text).unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    UmConfig::parse(&text, Some(&main))
}

fn backoff(file: UmConfig) -> u128 {
    config(file).timers.nak_backoff_interval.as_millis()
}

#[test]
fn an_include_is_relative_to_the_file_that_holds_it() {
    let inner = include("my%20timers.xml").replace("2003", "2001");
    let files = [
        ("sub/contexts.xml", format!("<contexts><context>{inner}</context></contexts>")),
        ("sub/my timers.xml", options(700)),
        ("my timers.xml", options(900)),
    ];
    let file = read(&include("sub/contexts.xml").repeat(2), &files).unwrap();
    assert!(file.warnings().is_empty());
    assert_eq!(backoff(file), 700);
}

#[test]
fn an_include_that_is_not_read_is_named() {
    let fallback = format!("><xi:fallback>{}</xi:fallback></xi:include>", options(800));
    for (inner, cause, expected) in [
        (include("gone.xml"), "gone.xml` is not read: No such file", 200),
        (include("gone.xml").replace("/>", &fallback), "gone.xml` is not read", 800),
        (include("sub"), "sub` is not read: it is no regular file", 200),
        (include("http://um.invalid/t.xml"), "t.xml` is not read: the sensor fetches no URL", 200),
        (include("t.xml").replace("/>", " xpointer='a'/>"), "only whole XML files", 200),
    ] {
        let file = read(&inner, &[("t.xml", options(700))]).unwrap();
        let [warning] = file.warnings() else { panic!("{:?}", file.warnings()) };
        assert!(warning.starts_with("line 3: ") && warning.contains(cause), "{warning}");
        assert_eq!(backoff(file), expected);
    }
}

#[test]
fn a_mistake_is_named_with_its_own_file_and_line() {
    for (text, complaint) in [
        (format!("\n{}", options(0)), "t.xml: line 2: transport_lbtrm_nak_backoff_interval is 0"),
        ("<options>\n<option></options>".to_owned(), "t.xml: line 2: mend the XML"),
        (format!("<a>\n\n{}</a>", include("um.xml")), "um.xml includes itself"),
        (include("sub/../t.xml"), "t.xml includes itself"),
        (format!("<contexts template='c'>{}</contexts>", include("c.xml")), "c.xml` is not read"),
    ] {
        let error = read(&include("t.xml"), &[("t.xml", text)]).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn includes_are_bounded_in_depth_and_size() {
    for (length, copies, complaint) in [(40, 1, "over 64 deep"), (9, 10, "over 2000000 elements")] {
        let next = |n| include(&format!("{}.xml", n + 1)).repeat(copies);
        let files: Vec<_> =
            (0..length).map(|n| (format!("{n}.xml"), format!("<a>{}</a>", next(n)))).collect();
        let error = read(&include("0.xml"), &files).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn included_files_share_the_size_limit() {
    let padded = |mebibytes: usize| format!("<a b='{}'/>", "x".repeat(mebibytes << 20));
    let files = [("9.xml", padded(9)), ("8.xml", padded(8)), ("17.xml", padded(17))];
    for (inner, complaint) in [
        (include("9.xml") + &include("8.xml"), "8.xml, the config is over the limit of 16 MiB"),
        (include("17.xml"), "17.xml: it is over the limit of 16 MiB"),
        (include("9.xml").repeat(29), "over 256 MiB of attributes"),
    ] {
        let error = read(&inner, &files).unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}
