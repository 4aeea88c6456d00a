# Reports what a user puts into Junk as spam, and what they take out of it to keep as good mail.
require ["vnd.dovecot.pipe", "vnd.dovecot.imapsieve", "copy", "imapsieve", "environment", "variables", "special-use"];

# A folder is known by its special-use flag, or else by these names.
set "junk" "
  |Junk|Spam|Junk E-mail|Junk Email|Junk Mail|Junk-E-Mail|Bulk Mail|迷惑メール|スパム|垃圾邮件|
  |垃圾郵件|정크 메일|스팸|Спам|Spamverdacht|Courrier indésirable|Indésirables|Correo no deseado|
  |Posta indesiderata|Ongewenste e-mail|Lixo Eletrônico|Skräppost|Нежелательная почта|
  |ジャンク|Unerwünscht|Indésirable|Pourriel|Pourriels|No deseado|Indesiderata|Ongewenst|Ongewenste post|
  |Ongewenste berichten|E-mail de Lixo|Correio Eletrónico Não Solicitado|Correio Electrónico Não Solicitado|
  |Lixo Eletrónico|Skräp|Uønsket mail|Uønsket post|Uønsket e-mail|Uønsket|Søppelpost|Uønsket e-post|
  |Roskaposti|Roskapostit|Ruslpóstur|Levélszemét|Wiadomości-śmieci|Niechciane|Nevyžádaná pošta|
  |Nevyžádaná|Nevyžiadaná pošta|Neželena e-pošta|Neželena pošta|Bezvrijedna e-pošta|Bezvrijedna pošta|
  |Neželjena pošta|Neželjena e-pošta|Bezvredna e-pošta|Нежељена пошта|
  |Нежељена е-пошта|Нежелана поща|Нежелана имейл|
  |Несакана пошта|Небажана пошта|Нежелательные|E-mail nedorit|
  |Corespondență nedorită|Mesaje nesolicitate|Nedorite|Ανεπιθύμητη αλληλογραφία|
  |Ανεπιθύμητα|Rämpspost|Rämps|Nevēlamais e-pasts|Mēstules|Nepageidaujamas el. paštas|Brukalas|
  |Šlamštas|Önemsiz E-posta|Gereksiz E-posta|Gereksiz|İstenmeyen|Correu brossa|Posta baztergarria|Zabor-posta|
  |Correo non desexado|Correo lixo|E-bost Sothach|Dramhphost|Postë e padëshiruar|דואר זבל|
  |דואר אלקטרוני זבל|البريد الإلكتروني غير الهام|
  |البريد غير الهام|البريد العشوائي|هرزنامه|อีเมลขยะ|
  |จดหมายขยะ|Email Rác|Thư rác|Email Sampah|E-mel Sarap|जंक ईमेल|스팸함|
  |스팸편지함|스팸메일함|迷惑メールフォルダ|";
set "not_kept" "
  |Trash|Bin|Deleted|Deleted Items|Deleted Messages|Expunged|ごみ箱|ゴミ箱|削除済みアイテム|
  |削除済みメッセージ|已删除邮件|已删除|휴지통|Корзина|Удаленные|Papierkorb|
  |Gelöschte Elemente|Corbeille|Éléments supprimés|Papelera|Elementos eliminados|Cestino|Posta eliminata|
  |Prullenbak|Verwijderde items|Lixeira|Itens Excluídos|Papperskorg|Kosz|削除済み|ごみばこ|Deleted Mail|
  |Gelöschte Objekte|Gelöscht|Messages supprimés|Eliminados|Elementi eliminati|Prullenmand|Itens Eliminados|
  |Lixo|Reciclagem|Borttaget|Borttagna objekt|Borttagna meddelanden|Papperskorgen|Slettet post|Slettede elementer|
  |Papirkurv|Poistetut|Roskakori|Eydd atriði|Rusl|Törölt elemek|Kuka|Lomtár|Elementy usunięte|
  |Odstraněná pošta|Koš|Odstránené položky|Odstránená pošta|Kôš|Izbrisano|Smeti|Izbrisane stavke|
  |Smeće|Otpad|Избрисане ставке|Отпад|Изтрити|Изтрити елементи|
  |Кошче|Избришани ставки|Видалені|Видалене|Кошик|Смітник|
  |Удалённые|Elemente șterse|Elemente şterse|Coș de gunoi|Διαγραμμένα|
  |Διαγραμμένα στοιχεία|Απορρίμματα|Κάδος απορριμμάτων|Kustutatud|
  |Kustutatud üksused|Prügikast|Izdzēstie vienumi|Miskaste|Panaikinti elementai|Pašalinti elementai|
  |Šiukšlinė|Silinmiş Öğeler|Çöp|Çöp kutusu|Elements suprimits|Paperera|Ezabatutakoak|
  |Ezabatutako elementuak|Zakarrontzia|Eitemau wedi'u Dileu|Sbwriel|Míreanna Scriosta|Bruscar|Artikujt e fshirë|
  |פריטים שנמחקו|אשפה|العناصر المحذوفة|المهملات|سلة المهملات|
  |زباله‌دان|รายการที่ถูกลบ|ถังขยะ|Mục đã Xóa|Thùng rác|
  |Item Terhapus|Sampah|Item Dipadam|हटाए गए आइटम|지운 편지함|刪除的郵件|垃圾桶|
  |废纸篓|Drafts|Draft|Templates|Outbox|Unsent Messages|Notes|下書き|送信トレイ|草稿|
  |Черновики|Entwürfe|Brouillons|Borradores|Bozze|Concepten|Rascunhos|未送信|Utkast|Kladder|Kladd|
  |Luonnokset|Piszkozatok|Wersje robocze|Kopie robocze|Koncepty|Osnutki|Skice|Чернови|Чернетки|
  |Schițe|Πρόχειρα|Mustandid|Melnraksti|Juodraščiai|Taslaklar|Esborranys|임시 보관함|Sent|
  |Sent Items|Sent Messages|Sent Mail|sent-mail|送信済み|送信済みアイテム|送信済みトレイ|
  |送信済みメール|送信済みメッセージ|已发送|已发送邮件|보낸 편지함|
  |Отправленные|Gesendet|Gesendete Elemente|Gesendete Objekte|Envoyés|Éléments envoyés|Enviados|
  |Elementos enviados|Posta inviata|Verzonden items|送信箱|送信済みフォルダ|Itens Enviados|Skickat|
  |Sendt post|Sendte elementer|Lähetetyt|Elküldött elemek|Elementy wysłane|Wysłane|Odeslaná pošta|
  |Odoslaná pošta|Poslano|Poslane stavke|Изпратени|Надіслані|Elemente trimise|
  |Απεσταλμένα|Saadetud|Nosūtītie vienumi|Išsiųsti laiškai|Gönderilmiş Öğeler|
  |Elements enviats|寄件備份|";

if environment :matches "imap.mailbox" "*" { set "to" "${1}"; set "to_name" "${1}"; }
if environment :matches "vnd.dovecot.mailbox-from" "*" { set "from" "${1}"; set "from_name" "${1}"; }
if string :matches "${to}" ["INBOX.*", "INBOX/*"] { set "to_name" "${1}"; }
if string :matches "${from}" ["INBOX.*", "INBOX/*"] { set "from_name" "${1}"; }
if environment :is "imap.cause" "APPEND" { set "route" "append"; } else { set "route" "move"; }

if allof (string :is "${route}" "move",
          anyof (string :contains "${junk}" "|${from_name}|", specialuse_exists "${from}" "\\Junk")) {
  set "source" "junk";
}
if anyof (string :contains "${junk}" "|${to_name}|", specialuse_exists "${to}" "\\Junk") {
  if not string :is "${source}" "junk" { pipe :copy "nbfilter-report" ["spam", "${route}"]; }
  stop;
}

# Emptying Junk teaches nothing, and nor does filing spam away.
if string :matches "${to_name}" ["*.*", "*/*"] { set "top" "${1}"; } else { set "top" "${to_name}"; }
if anyof (string :contains "${not_kept}${junk}" "|${top}|",
          string :contains "${to_name}" ["trash", "delet", "spam", "junk", "phish", "quarantine", "迷惑", "削除", "ごみ", "ゴミ"],
          specialuse_exists "${to}" "\\Trash",
          specialuse_exists "${to}" "\\Drafts",
          specialuse_exists "${to}" "\\Sent") {
  stop;
}

# Outlook moves by APPEND, which hides the source. nbfilter then asks whether the message had been taken for spam.
if anyof (string :is "${source}" "junk", allof (string :is "${route}" "append", exists "X-Nbfilter-Id")) {
  pipe :copy "nbfilter-report" ["ham", "${route}"];
}
