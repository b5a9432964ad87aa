"""Working with systemd: notifications, the journal, and the units."""
