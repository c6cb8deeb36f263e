//! What `diff` asks of a running sensor.

super::routes::routes![];
