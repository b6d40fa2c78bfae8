# Runs at delivery, before the user's own rules.
require ["editheader", "envelope", "environment", "fileinto", "index", "mailbox", "special-use", "variables",
  "vnd.dovecot.environment", "vnd.dovecot.execute"];

# milterd adds this header if some mailbox's own rules or levels would change the verdict. Without an answer, the
# headers stay as they are.
if header :index 1 :matches "X-Milterd-Ask" "*" {
  set "ticket" "${1}";
  deleteheader "X-Milterd-Ask";
  if header :index 1 :matches "X-Milterd" "* ref=*" { set "reference" "${2}"; }
  if envelope :matches "to" "*" { set "address" "${1}"; }
  if environment :matches "vnd.dovecot.username" "*" { set "user" "${1}"; }
  if allof (
    execute :input "${ticket}|${reference}|${address}" :output "answer" "milterd-ask" ["${user}"],
    string :matches "${answer}" "*|*|*|*|*|*|*"
  ) {
    deleteheader "X-Milterd";
    addheader "X-Milterd" "${5}";
    # The answer starts with "flag", with "clear" to take back milterd's own flag, or with "keep".
    if not string "${1}" "keep" {
      deleteheader "X-Spam-Flag";
      deleteheader "X-Spam-Status";
      deleteheader "X-Spam-Score";
      deleteheader "X-Spam-Level";
      if not string "${2}" "" {
        addheader "X-Spam-Level" "${4}";
        addheader "X-Spam-Score" "${3}";
        addheader "X-Spam-Status" "${2}";
      }
    }
    if string "${1}" "flag" { addheader "X-Spam-Flag" "YES"; }
    if allof (string "${1} ${6}" "clear subject", header :matches "Subject" "\\*\\*\\*SPAM\\*\\*\\* *") {
      deleteheader :index 1 "Subject";
      addheader "Subject" "${1}";
    } elsif allof (
      string "${1} ${6}" "flag subject", not header :contains "Subject" "***SPAM***", header :matches "Subject" "*"
    ) {
      deleteheader :index 1 "Subject";
      addheader "Subject" "***SPAM*** ${1}";
    }
  }
}

# Filing ends the delivery, so the user's rules neither forward spam nor answer it. A folder of this name opts out.
if allof (
  header :is "X-Spam-Flag" "YES",
  not mailboxexists "Keep spam in inbox",
  not mailboxexists "INBOX.Keep spam in inbox",
  not mailboxexists "INBOX/Keep spam in inbox"
) {
  fileinto :specialuse "\\Junk" :create "Junk";
}
