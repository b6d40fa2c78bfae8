"""Take a delivered message's copies out of users' folders and into Junk, and put them back."""
