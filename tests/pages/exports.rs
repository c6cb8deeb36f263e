//! What `--html` and `--csv` write, and which files they refuse to overwrite.

use std::collections::HashMap;
use std::fs;

use crate::support::reference::{EXITED_SOURCE, UNRECOVERED};
use crate::support::*;

pub fn rows(csv: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

#[system_test(Reference)]
fn the_csv_has_a_row_for_each_loss() {
    let all = rows(&stdout(sensor().args(["analyze", "--csv", "-"]).arg(reference_capture())));
    assert_eq!(all.len(), 487 + 514);
    let unrecovered = all.iter().filter(|row| row["outcome"] == "unrecovered");
    let mut unrecovered: Vec<_> =
        unrecovered.map(|row| (row["sqn"].parse().unwrap(), &*row["reason"])).collect();
    unrecovered.sort();
    assert_eq!(unrecovered, UNRECOVERED.map(|sqn| (sqn, "source_exit")));
    let exited = all.iter().filter(|row| row["source"] == EXITED_SOURCE);
    let latencies: Vec<f64> =
        exited.filter_map(|row| row["recovery_seconds"].parse().ok()).collect();
    assert_eq!(latencies.len(), 508);
    assert!((latencies.iter().sum::<f64>() / 508.0 / 0.300684 - 1.0).abs() < 0.01);
    for column in all[0].keys() {
        assert!(include_str!("../../docs/pages.md").contains(&format!("`{column}`")), "{column}");
    }
}

#[system_test]
fn a_failed_export_destroys_nothing() {
    let simulated = Simulated::new(EARLY_EXIT);
    let (older, junk) =
        (simulated.file("older", "kept"), simulated.file("junk", "no capture at all, but text"));
    let contents = || {
        let paths = fs::read_dir(simulated.path("")).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<HashMap<_, _>>()
    };
    let before = contents();
    for flag in ["--html", "--csv"] {
        let refused = |out, input| refusal(sensor().args(["analyze", flag]).args([out, input]));
        let nowhere = simulated.path("absent/out");
        assert!(refused(&simulated.capture, &simulated.capture).contains("it is a capture"));
        assert!(refused(&nowhere, &simulated.capture).contains("cannot write"));
        assert!(refused(&older, &junk).contains("junk"));
        let both = refusal(sensor().args(["analyze", "--json", flag, "-"]).arg(&simulated.capture));
        assert!(both.contains("standard output"));
    }
    assert!(contents() == before);
}

#[system_test]
fn ten_thousand_sessions_stay_small() {
    let simulated = Simulated::new(
        r#"
        duration = "2s"
        sources = [{ count = 10000, per_host = 10, rate = 3 }]
        receivers = [{ loss = [{ rate = 0.1 }] }]
        "#,
    );
    let daemon = simulated.daemon();
    let sources = |page: &str| -> Vec<String> {
        let rows = page.split("<tr data-key=\"").skip(1);
        rows.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
    };
    let [first, second, last] = ["/", "/?page=2", "/?page=999"].map(|path| daemon.text(path));
    assert!(first.len() < 300 << 10, "{} bytes", first.len());
    assert!(first.contains("1 to 50 of 10,000") && last.contains("9,951 to 10,000 of 10,000"));
    assert_eq!([&first, &second, &last].map(|page| sources(page).len()), [50; 3]);
    assert!(
        sources(&second).iter().all(|source| !first.contains(&format!("data-key=\"{source}\"")))
    );
    assert_eq!(sources(&daemon.text("/?q=10.1.1.10:")).len(), 10);
    assert!(sources(&daemon.text("/?sort=source"))[0].starts_with("LBTRM:10.1.1.10:14390:"));

    let file = stdout(sensor().args(["analyze", "--html", "-"]).arg(&simulated.capture));
    assert!(file.len() < 2 << 20, "{} bytes", file.len());
    assert!(
        file.contains("the worst 30 of 10,000 sessions")
            && file.contains("Left out: 9,500 sessions")
    );
}
