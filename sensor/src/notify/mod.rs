//! Alerts on their way out: to Alertmanager, and to webhooks.
