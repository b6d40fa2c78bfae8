"""What a folder is for, by its special-use flag or its name. The Sieve scripts for Dovecot hold the same names."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

Role = Literal["inbox", "junk", "trash", "sent", "drafts", "view", "doubtful", "other"]
"""A view repeats the mail of other folders. A doubtful folder may hold junk or trash, or may not."""


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


JUNK_NAMES = _names("""
    junk, junk e-mail, junk email, junk mail, junk-e-mail, junk-mail, junkmail, spam, spams, spambox, spam mail,
    bulk mail, caughtspam, probably spam, spamverdacht, unerwünscht, courrier indésirable, courriers indésirables,
    indésirable, indésirables, éléments indésirables, pourriel, pourriels, correo no deseado, no deseado, no deseados,
    correo basura, correu brossa, posta indesiderata, indesiderata, indesiderati, lixo eletrônico, lixo eletrónico,
    lixo electrónico, e-mail de lixo, ongewenste e-mail, ongewenste mail, ongewenst, skräppost, uønsket e-post,
    uønsket mail, uønsket post, søppelpost, roskaposti, ruslpóstur, wiadomości-śmieci, niechciane, nevyžádaná pošta,
    nevyžádaná, nevyžiadaná pošta, levélszemét, e-mail nedorit, mesaje nedorite, neželjena pošta, bezvrijedna e-pošta,
    rämpspost, šlamštas, mēstules, gereksiz, gereksiz e-posta, önemsiz e-posta, istenmeyen, спам, нежелательная почта,
    нежелательные, небажана пошта, нежелана поща, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, דואר זבל, ספאם,
    البريد العشوائي, بريد عشوائي, البريد الإلكتروني غير الهام, هرزنامه, 迷惑メール, 迷惑, 垃圾邮件, 垃圾郵件,
    스팸, 스팸함, 스팸편지함, 정크 메일, thư rác, อีเมลขยะ, จดหมายขยะ
""")
TRASH_NAMES = _names("""
    trash, bin, recycle bin, wastebasket, rubbish, deleted, deleted items, deleted messages, papierkorb, gelöscht,
    gelöschte elemente, gelöschte objekte, gelöschte nachrichten, corbeille, éléments supprimés, messages supprimés,
    papelera, elementos eliminados, eliminados, paperera, cestino, posta eliminata, elementi eliminati, lixeira, lixo,
    itens excluídos, itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg, papperskorgen,
    borttagna objekt, borttaget, papirkurv, slettet post, slettede elementer, roskakori, poistetut, kosz,
    elementy usunięte, koš, kôš, odstraněná pošta, odstránené položky, kuka, törölt elemek, coș de gunoi,
    elemente șterse, smeće, prügikast, šiukšlinė, çöp, çöp kutusu, silinmiş öğeler, корзина, удаленные, удалённые,
    кошик, видалені, кошче, κάδος, διαγραμμένα, אשפה, פריטים שנמחקו, المهملات, العناصر المحذوفة, ゴミ箱, ごみ箱,
    削除済みアイテム, 已删除, 已删除邮件, 废件箱, 垃圾桶, 刪除的郵件, 휴지통, 지운 편지함, thùng rác, ถังขยะ
""")
ARCHIVE_NAMES = _names("archive, archives, archiv, archivo, archivio, arquivo, archief, arkiv, archiwum, архив")
_SENT_NAMES = _names("""
    sent, sent items, sent messages, sent mail, sent-mail, outbox, unsent messages, gesendet, gesendete elemente,
    gesendete objekte, gesendete nachrichten, postausgang, envoyés, éléments envoyés, messages envoyés, enviados,
    elementos enviados, enviadas, itens enviados, inviata, inviati, posta inviata, verzonden, verzonden items, skickat,
    sendt, sendt post, sendte elementer, lähetetyt, wysłane, elementy wysłane, odeslané, odeslaná pošta, odoslané,
    elküldött elemek, trimise, gönderilmiş öğeler, gönderilenler, отправленные, надіслані, απεσταλμένα, 送信済み,
    送信済みアイテム, 送信済みトレイ, 已发送, 已发送邮件, 寄件備份, 보낸 편지함, 보낸편지함
""")
_DRAFTS_NAMES = _names("""
    drafts, draft, templates, notes, entwürfe, brouillons, borradores, bozze, rascunhos, concepten, utkast, kladder,
    luonnokset, kopie robocze, wersje robocze, koncepty, piszkozatok, ciorne, taslaklar, черновики, чернетки, πρόχειρα,
    下書き, 草稿, 草稿箱, 임시 보관함
""")
_FLAGS: dict[str, Role] = {
    "\\junk": "junk",
    "\\spam": "junk",
    "\\trash": "trash",
    "\\sent": "sent",
    "\\drafts": "drafts",
    "\\all": "view",
    "\\flagged": "view",
    "\\important": "view",
}
_DOUBTFUL = re.compile(r"(?:junk|spam|bulk|trash|deleted|quarantine|virus)\b")


def decoded(raw_name: bytes) -> str:
    """Decode a name from IMAP's form of UTF-7, which Maildirs use too."""
    from imapclient import imap_utf7

    try:
        name: str = imap_utf7.decode(raw_name)
    except ValueError:
        name = raw_name.decode(errors="replace")
    return name.encode(errors="replace").decode().replace("\0", "")


def folded(name: str) -> str:
    """Return the form in which names are compared: without case, accents, or the spaces around them."""
    letters = unicodedata.normalize("NFKD", name.strip().casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@lru_cache(1)
def _roles() -> dict[str, Role]:
    lists: dict[Role, list[str]] = {
        "inbox": ["inbox"],
        "junk": JUNK_NAMES,
        "trash": TRASH_NAMES,
        "sent": _SENT_NAMES,
        "drafts": _DRAFTS_NAMES,
    }
    return {folded(name): role for role, names in lists.items() for name in names}


@lru_cache(1000)
def role_by_name(name: str) -> Role:
    return _roles().get(folded(name)) or ("doubtful" if _DOUBTFUL.match(folded(name)) else "other")


def role_by_flags(flags: Iterable[str]) -> Role | None:
    return next((_FLAGS[flag.lower()] for flag in flags if flag.lower() in _FLAGS), None)


def role_within(roles: Sequence[Role]) -> Role:
    """Return a folder's role, given the roles of its parents and then its own.

    What lies under Trash or Sent is trash or sent mail. A folder under Junk, such as "Not spam", may hold anything.
    """
    for role in roles[:-1]:
        if role not in ("inbox", "other", "view"):
            return "doubtful" if role == "junk" else role
    return roles[-1] if roles else "other"


WHY_LEFT_OUT: dict[Role, str] = {
    "junk": "it is a junk folder",
    "trash": "it holds deleted mail",
    "sent": "it holds the user's own mail",
    "drafts": "it holds the user's own drafts or notes",
    "view": "it repeats other folders",
    "doubtful": "its name or its place suggests junk or trash",
}
"""The folders that are no source of ham."""
