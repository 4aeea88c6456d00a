# Files tagged mail into the junk folder that the user has, or makes one.
require ["fileinto", "mailbox", "variables", "special-use"];

# The inbox namespace's prefix, such as "INBOX.", and the name for a new folder. The installer fills them in.
set "prefix" "";
set "name" "Junk";

# In shadow mode, mail goes where it went before.
if allof (header :is "X-Spam-Flag" "YES", not header :matches "X-Nbfilter-Verdict" "*; shadow") {
  if mailboxexists "${prefix}${name}" { fileinto "${prefix}${name}"; }
  elsif specialuse_exists "\\Junk" { fileinto :specialuse "\\Junk" "INBOX"; }
  elsif mailboxexists "${prefix}Spam" { fileinto "${prefix}Spam"; }
  elsif mailboxexists "${prefix}迷惑メール" { fileinto "${prefix}迷惑メール"; }
  elsif mailboxexists "${prefix}Junk E-mail" { fileinto "${prefix}Junk E-mail"; }
  elsif mailboxexists "${prefix}Junk Email" { fileinto "${prefix}Junk Email"; }
  else { fileinto :create "${prefix}${name}"; }
  stop;
}
