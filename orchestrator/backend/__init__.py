"""What the HTTP API and the integrations share: jobs, logs and advice."""
