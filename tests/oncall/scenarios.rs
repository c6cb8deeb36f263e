//! The scenarios that several of these tests use.

/// A burst at minute 2, a bad host from minute 10 to 12, a restart at minute 20, the close at 30.
pub const DAY: &str = r#"
    duration = "40m"
    [[sources]]
    name = "stocks"
    count = 8
    per_host = 2
    rate = 0.2
    bursts = { rate = 20, during = { from = "10m", lasts = "2m" } }
    send_for = "30m"
    linger = "15s"
    [[sources]]
    name = "options"
    count = 2
    first_host = "10.1.2.10"
    rate = 0.2
    bursts = { rate = 1000, during = { from = "2m", lasts = "2s" } }
    send_for = "30m"
    linger = "15s"
    [[sources]]
    name = "rates"
    first_host = "10.1.3.10"
    rate = 0.2
    send_for = "20m"
    linger = "0s"
    restart = { after = "20s", times = 1 }
    [[sources]]
    name = "static"
    count = 40
    per_host = 10
    first_host = "10.1.4.10"
    rate = 0.005
    send_for = "30m"
    linger = "15s"
    [[receivers]]
    count = 2
    per_host = 2
    first_host = "10.2.2.10"
    sources = ["stocks"]
    shared_loss = [{ rate = 0.12, during = { from = "10m", lasts = "2m" } }]
    [[receivers]]
    count = 2
    sources = ["options"]
    loss = [{ rate = 0.005, during = { from = "2m", lasts = "2s" } }]
"#;
pub const DAY_INVENTORY: &str = r#"
    plant = { time_zone = "UTC", hours = "14:30-15:00" }
    entries = [
        { name = "stocks", address = "10.1.1.0/24", up = "plant" },
        { name = "options", address = "10.1.2.0/24", up = "plant" },
        { name = "rates", address = "10.1.3.10", up = "plant", restart_grace = "60s" },
        { name = "static", address = "10.1.4.0/24", up = "plant" },
        { name = "algo-1", address = "10.2.2.10" },
    ]
"#;

/// One publisher has no message from second 20 to second 80. Its SMs and TSNIs go on.
pub const FROZEN: &str = r#"
    duration = "100s"
    receivers = [{}]
    [[sources]]
    first_host = "10.3.1.10"
    rate = 50
    tsni = {}
    idle = [{ from = "20s", lasts = "60s" }]
    [[sources]]
    name = "other"
    first_host = "10.3.9.10"
    rate = 5
"#;
pub const FROZEN_INVENTORY: &str =
    "entries = [{ name = 'pricer', address = '10.3.1.10', max_idle = '5s' }]";

/// A publisher with three sessions crashes while two receivers still lack data.
pub const CRASH: &str = r#"
    duration = "90s"
    sources = [
        { count = 3, per_host = 3, first_host = "10.4.1.10", rate = 100, send_for = "25s", linger = "0s" },
        { name = "other", first_host = "10.4.9.10", rate = 5 },
    ]
    receivers = [{ count = 2, sources = ["prices"], loss = [{ rate = 0.5, during = { from = "24800ms" } }] }]
"#;
pub const CRASH_INVENTORY: &str =
    "entries = [{ name = 'gateway', address = '10.4.1.10', up = 'always' }]";

/// Seven sources of one subnet are cut off at second 25. The others carry more traffic and loss.
pub const OUTAGE: &str = r#"
    duration = "100s"
    sources = [
        { count = 6, first_host = "10.5.1.10", rate = 40 },
        { name = "orders", count = 7, first_host = "10.5.2.10", rate = 20, cut_off = { from = "25s" } },
    ]
    receivers = [
        { sources = ["prices"], loss = [{ rate = 0.002 }] },
        { first_host = "10.2.5.10", sources = ["orders"], loss = [{ rate = 0.8, during = { from = "24800ms" } }] },
    ]
"#;
pub const OUTAGE_INVENTORY: &str = r#"entries = [
    { name = "order-gateways", address = "10.5.2.0/24", up = "always" },
    { name = "last-gateway", address = "10.5.2.16", up = "always" },
]"#;
