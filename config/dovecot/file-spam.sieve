# Runs at delivery after the user's own rules, and only for mail that they leave in the inbox.
require ["fileinto", "mailbox", "special-use"];

if header :is "X-Spam-Flag" "YES" {
  fileinto :specialuse "\\Junk" :create "Junk";
}
