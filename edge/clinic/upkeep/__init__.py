"""What an administrator does with a USB drive: backups, exports and packs."""
