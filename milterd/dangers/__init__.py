"""What words cannot show: forged senders, impostors, programs and blocklisted hosts."""
