# Where one copy went to several users, its headers have the shared verdict. This gives the user their own.
# It must run before filing.sieve.
require ["editheader", "variables", "vnd.dovecot.execute"];

if header :matches "X-Nbfilter-Id" "*" {
  if allof (execute :output "own" "nbfilter-verdict" ["${1}"], string :matches "${own}" "*|*") {
    deleteheader "X-Spam-Flag";
    deleteheader "X-Spam-Status";
    deleteheader "X-Nbfilter-Verdict";
    addheader "X-Nbfilter-Verdict" "${2}";
    addheader "X-Spam-Status" "${1}";
    if string :matches "${own}" "Yes*" { addheader "X-Spam-Flag" "YES"; }
  }
}
