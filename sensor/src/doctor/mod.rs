//! Whether a host is fit to run the sensor.
