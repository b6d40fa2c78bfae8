# milterd's settings. Every line that is commented out shows the default, unless it says "for example".
# SIGHUP (systemctl reload milterd) applies a change; the store, the database and the sockets take a restart.

# Samples, models and held mail. A relative path starts at this file's folder.
# store: /var/lib/milterd

# SQLite inside the store, unless set. Several mail servers share one PostgreSQL, for example:
# database: postgresql://milterd:PASSWORD@db.example.com/milterd

milter:
  # unix:PATH, inet:PORT@HOST or inet:HOST:PORT. The default lies where Debian's chrooted Postfix can reach it.
  # socket: unix:/var/spool/postfix/milterd/milter.sock

  # The group that may open a unix socket. Unless set, it is postfix if milterd may give it to that group;
  # otherwise the socket is open to all who can enter its folder. For example:
  # group: postfix

  # Scanning processes. One handles about a thousand messages a second.
  # workers: 2

  # Keep each worker on one core, which saves CPU time when sessions overlap. Takes a restart.
  # pin_workers: true

  # The time that milterd may spend on one message. Past it, the message is delivered unscanned, or tagged instead of
  # held. Keep it below the mail server's own timeouts.
  # scan_seconds: 10

policy:
  # Mail is tagged from this many points. 5 aims at 1 good message in 1,000, and each further 5 is 10 times safer.
  # tag_at: 5.0

  # Holding and rejecting are off unless set, and need 1,000 distinct ham samples. For example:
  # quarantine_at: 8.0
  # reject_at: 15.0

  # Other levels for a domain or an address. The most specific entry wins, and what it leaves out comes from above.
  # Write null to turn a level off. For example:
  # recipients: {"@example.com": {reject_at: 20.0}, "sales@example.com": {tag_at: 10.0, quarantine_at: null}}

  # Put ***SPAM*** before the subject of tagged mail. This breaks its DKIM signature.
  # tag_subject: false

  # Add only X-Milterd and change nothing else, to try milterd beside another filter. See `milterd shadow`.
  # shadow: false

  # Another spam filter runs before milterd, and what it calls spam is at least tagged.
  # previous_filter: false

  # Take 10 points off delivery reports about a user's mail, and off verified mail from those to whom it went.
  # trust_replies: true

  # Mail from these clients passes unchanged, as does authenticated mail. Usually Postfix's mynetworks.
  # internal_networks: [127.0.0.0/8, "::1"]

  # Mail from these clients, such as a backup MX or a forwarder, is always scanned and never rejected. The client
  # that such a relay names in its Received header is the one that SPF and blocklists are asked about.
  # relays: []

  # Mail is never held or rejected for these recipients. Each is user, user@domain or "@domain".
  # exempt_recipients: [postmaster, abuse]

  # Outside mail sent only to these addresses is learned as spam.
  # spam_traps: []

  # Tag mail that fails its From domain's DMARC policy, and outside mail in your own name that has no proof.
  # tag_forgeries: true

  # Outside mail that bears one of these people's names is tagged, unless its sender is allowed.
  # protected_names: []

  # Mail with an attachment of these types is tagged. Unless set, they are those that Gmail and Outlook refuse, and []
  # turns the check off. For example:
  # blocked_attachments: [exe, js, iso]

learning:
  # P(spam) before a message is read. Unless set, it is the share of spam among the samples. For example:
  # spam_prior: 0.55

  # Beyond this, the oldest samples of the larger class age out.
  # max_samples: 50000

  # Models kept for `milterd model rollback`.
  # keep_generations: 10

quarantine:
  # The listener for released mail and digests: see docs/quarantine.md. Needed with quarantine_at. For example:
  # smtp: 127.0.0.1:10026

  # On Sendmail, a listener for digests that runs your DKIM signer. For example:
  # digest_smtp: 127.0.0.1:10028

  # Held mail expires after this, but never before a digest has told someone of it.
  # keep_days: 30

  # The most that one host holds, and the largest message. Past either, mail is delivered tagged instead of held.
  # max_total_mb: 5000
  # max_message_mb: 50

  # Who gets the daily list of unreviewed mail. Name a person's whole address: a digest to bare postmaster, or to
  # root, lets nothing expire.
  # digest_to: [postmaster]

decisions:
  # How much `milterd trace` remembers.
  # keep_days: 30
  # max_entries: 2000000

dns:
  # The name servers for DKIM, SPF, DMARC and blocklists, such as "127.0.0.1:5353". Unless set, the system's own.
  # nameservers: []

  # Blocklists for the client's address, and for the hosts of From and of links. Their terms are yours to accept.
  # client_blocklists: []
  # domain_blocklists: []

outgoing:
  # A login that sends spam is stopped whatever this is. A plain limit for each login is off unless set, for example:
  # max_recipients_per_hour: 500

spamd:
  # A socket for spamc, Exim and Dovecot; off unless set. Only a unix socket accepts reports. For example:
  # socket: unix:/run/milterd/spamd.sock

  # The group that may open it, besides milterd's own user. For example:
  # group: milterd-spamd

metrics:
  # Prometheus metrics at /metrics and a health check at /health; off unless set. For example:
  # listen: 127.0.0.1:9810

web:
  # Where `milterd web` serves the review page.
  # listen: 127.0.0.1:9811

  # The address of a reverse proxy whose X-Forwarded headers are to be believed. For example:
  # proxy: 127.0.0.1

  # Where people reach the page. Once it is set, each recipient gets a digest of their own held mail. For example:
  # url: https://mail.example.com/milterd/
