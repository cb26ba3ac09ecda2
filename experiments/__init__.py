"""The scripts behind the published tables and ablations. They are not installed."""
