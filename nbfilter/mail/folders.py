"""What a mail folder is for, by its special-use flag (RFC 6154) or by the name that clients give it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

Role = Literal["inbox", "archive", "kept", "junk", "trash", "drafts", "sent", "unclear"]
"""`kept` is any folder whose name is unknown, so it may be Junk or Trash in a language that is not listed here."""

SPECIAL_USES: dict[str, Role] = {
    "\\junk": "junk",
    "\\trash": "trash",
    "\\drafts": "drafts",
    "\\sent": "sent",
    "\\archive": "archive",
    "\\all": "unclear",
    "\\flagged": "unclear",
}
# deploy/dovecot/report.sieve must know those of junk, trash, drafts and sent too. A test compares the two.
USUAL_NAMES: dict[Role, str] = {
    "inbox": "Inbox, 受信トレイ, 受信箱, Posteingang, Boîte de réception",
    "archive": "Archive, Archives, Archiv, Archivo, Archivio, Archief, Arkiv, Arquivo, Архив, アーカイブ, 存档",
    "junk": """Junk, Spam, Junk E-mail, Junk Email, Junk Mail, Junk-E-Mail, Bulk Mail, 迷惑メール, スパム,
        垃圾邮件, 垃圾郵件, 정크 메일, 스팸, Спам, Spamverdacht, Courrier indésirable, Indésirables,
        Correo no deseado, Posta indesiderata, Ongewenste e-mail, Lixo Eletrônico, Skräppost,
        Нежелательная почта, ジャンク, Unerwünscht, Indésirable, Pourriel, Pourriels, No deseado, Indesiderata,
        Ongewenst, Ongewenste post, Ongewenste berichten, E-mail de Lixo, Correio Eletrónico Não Solicitado,
        Correio Electrónico Não Solicitado, Lixo Eletrónico, Skräp, Uønsket mail, Uønsket post, Uønsket e-mail,
        Uønsket, Søppelpost, Uønsket e-post, Roskaposti, Roskapostit, Ruslpóstur, Levélszemét, Wiadomości-śmieci,
        Niechciane, Nevyžádaná pošta, Nevyžádaná, Nevyžiadaná pošta, Neželena e-pošta, Neželena pošta,
        Bezvrijedna e-pošta, Bezvrijedna pošta, Neželjena pošta, Neželjena e-pošta, Bezvredna e-pošta,
        Нежељена пошта, Нежељена е-пошта, Нежелана поща, Нежелана имейл, Несакана пошта, Небажана пошта,
        Нежелательные, E-mail nedorit, Corespondență nedorită, Mesaje nesolicitate, Nedorite,
        Ανεπιθύμητη αλληλογραφία, Ανεπιθύμητα, Rämpspost, Rämps, Nevēlamais e-pasts, Mēstules,
        Nepageidaujamas el. paštas, Brukalas, Šlamštas, Önemsiz E-posta, Gereksiz E-posta, Gereksiz, İstenmeyen,
        Correu brossa, Posta baztergarria, Zabor-posta, Correo non desexado, Correo lixo, E-bost Sothach,
        Dramhphost, Postë e padëshiruar, דואר זבל, דואר אלקטרוני זבל, البريد الإلكتروني غير الهام,
        البريد غير الهام, البريد العشوائي, هرزنامه, อีเมลขยะ, จดหมายขยะ, Email Rác, Thư rác, Email Sampah,
        E-mel Sarap, जंक ईमेल, 스팸함, 스팸편지함, 스팸메일함, 迷惑メールフォルダ""",
    "trash": """Trash, Bin, Deleted, Deleted Items, Deleted Messages, Expunged, ごみ箱, ゴミ箱, 削除済みアイテム,
        削除済みメッセージ, 已删除邮件, 已删除, 휴지통, Корзина, Удаленные, Papierkorb, Gelöschte Elemente, Corbeille,
        Éléments supprimés, Papelera, Elementos eliminados, Cestino, Posta eliminata, Prullenbak, Verwijderde items,
        Lixeira, Itens Excluídos, Papperskorg, Kosz, 削除済み, ごみばこ, Deleted Mail, Gelöschte Objekte, Gelöscht,
        Messages supprimés, Eliminados, Elementi eliminati, Prullenmand, Itens Eliminados, Lixo, Reciclagem,
        Borttaget, Borttagna objekt, Borttagna meddelanden, Papperskorgen, Slettet post, Slettede elementer,
        Papirkurv, Poistetut, Roskakori, Eydd atriði, Rusl, Törölt elemek, Kuka, Lomtár, Elementy usunięte,
        Odstraněná pošta, Koš, Odstránené položky, Odstránená pošta, Kôš, Izbrisano, Smeti, Izbrisane stavke,
        Smeće, Otpad, Избрисане ставке, Отпад, Изтрити, Изтрити елементи, Кошче, Избришани ставки, Видалені,
        Видалене, Кошик, Смітник, Удалённые, Elemente șterse, Elemente şterse, Coș de gunoi, Διαγραμμένα,
        Διαγραμμένα στοιχεία, Απορρίμματα, Κάδος απορριμμάτων, Kustutatud, Kustutatud üksused, Prügikast,
        Izdzēstie vienumi, Miskaste, Panaikinti elementai, Pašalinti elementai, Šiukšlinė, Silinmiş Öğeler, Çöp,
        Çöp kutusu, Elements suprimits, Paperera, Ezabatutakoak, Ezabatutako elementuak, Zakarrontzia,
        Eitemau wedi'u Dileu, Sbwriel, Míreanna Scriosta, Bruscar, Artikujt e fshirë, פריטים שנמחקו, אשפה,
        العناصر المحذوفة, المهملات, سلة المهملات, زباله‌دان, รายการที่ถูกลบ, ถังขยะ, Mục đã Xóa, Thùng rác,
        Item Terhapus, Sampah, Item Dipadam, हटाए गए आइटम, 지운 편지함, 刪除的郵件, 垃圾桶, 废纸篓""",
    "drafts": """Drafts, Draft, Templates, Outbox, Unsent Messages, Notes, 下書き, 送信トレイ, 草稿, Черновики,
        Entwürfe, Brouillons, Borradores, Bozze, Concepten, Rascunhos, 未送信, Utkast, Kladder, Kladd, Luonnokset,
        Piszkozatok, Wersje robocze, Kopie robocze, Koncepty, Osnutki, Skice, Чернови, Чернетки, Schițe, Πρόχειρα,
        Mustandid, Melnraksti, Juodraščiai, Taslaklar, Esborranys, 임시 보관함""",
    "sent": """Sent, Sent Items, Sent Messages, Sent Mail, sent-mail, 送信済み, 送信済みアイテム, 送信済みトレイ,
        送信済みメール, 送信済みメッセージ, 已发送, 已发送邮件, 보낸 편지함, Отправленные, Gesendet, Gesendete Elemente,
        Gesendete Objekte, Envoyés, Éléments envoyés, Enviados, Elementos enviados, Posta inviata, Verzonden items,
        送信箱, 送信済みフォルダ, Itens Enviados, Skickat, Sendt post, Sendte elementer, Lähetetyt, Elküldött elemek,
        Elementy wysłane, Wysłane, Odeslaná pošta, Odoslaná pošta, Poslano, Poslane stavke, Изпратени, Надіслані,
        Elemente trimise, Απεσταλμένα, Saadetud, Nosūtītie vienumi, Išsiųsti laiškai, Gönderilmiş Öğeler,
        Elements enviats, 寄件備份""",
}
_HINTS_AT_SPAM = re.compile(
    "spam|junk|bulk|phish|quarantine|virus|infected|trash|delet|迷惑|スパム|削除|ごみ|ゴミ|垃圾|спам"
)
_PREFIXES = ("inbox", "[gmail]", "[googlemail]")


def _comparable(name: str) -> str:
    return re.sub(r"[\s_./-]", "", unicodedata.normalize("NFKC", name).casefold())


_ROLES = {_comparable(name): role for role, names in USUAL_NAMES.items() for name in names.split(",")}


def role_of(path: Sequence[str]) -> Role:
    """`path` is a folder's name, split into its levels. `unclear` may hold spam or good mail, as `Junk/Not spam`."""
    levels = list(map(_comparable, path))
    if len(levels) > 1 and levels[0] in _PREFIXES:
        del levels[0]
    if whole := _ROLES.get("".join(levels)):  # a Maildir splits a name that has a dot
        return whole
    roles = [_ROLES.get(level) for level in levels]
    if (first := roles[0]) and first in ("trash", "drafts", "sent"):
        return first
    if roles[-1] == "sent":
        return "sent"
    is_unclear = {"junk", "trash", "drafts"} & set(roles) or any(map(_HINTS_AT_SPAM.search, levels))
    return "unclear" if is_unclear else "kept"
