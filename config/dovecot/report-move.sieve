# Runs when a user puts a message in a folder. `python -m scripts.write_report_sieve` writes this file.
require ["copy", "environment", "imap4flags", "imapsieve", "regex", "special-use", "variables",
  "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

# Some mail programs move a message by uploading it and deleting the old copy. milterd tells that from a migration.
set "way" "move";
if environment :is "imap.cause" "APPEND" {
  if not exists "X-Milterd" { stop; }
  set "way" "append";
} elsif environment :matches "vnd.dovecot.mailbox-from" "*" {
  set "source" "${1}";
}
if environment :matches "imap.mailbox" "*" { set "target" "${1}"; }
if environment :matches "imap.user" "*" { set "user" "${1}"; }

# A folder is known by its special-use flag, or by the last part of its name. An archive may have folders under it.
if string :regex "${source}" "([^./]*)$" { set :lower "source_name" "${1}"; }
if string :regex "${target}" "(([^./]*)[./])?([^./]*)$" {
  set :lower "parent_name" "${2}";
  set :lower "target_name" "${3}";
}
if string :regex "${target}" "^(INBOX[./])?([^./]*)" {
  set "top" "${0}";
  set :lower "top_name" "${2}";
}

# Some mail programs delete a message into a folder under Trash that is named after the one that it was in.
if string :is ["${parent_name}", "${target_name}"] [
    "trash", "bin", "recycle bin", "wastebasket", "rubbish", "deleted", "deleted items", "deleted messages",
    "papierkorb", "gelöscht", "gelÖscht", "geloscht", "gelöschte elemente", "gelÖschte elemente",
    "geloschte elemente", "gelöschte objekte", "gelÖschte objekte", "geloschte objekte", "gelöschte nachrichten",
    "gelÖschte nachrichten", "geloschte nachrichten", "corbeille", "éléments supprimés", "Éléments supprimés",
    "ÉlÉments supprimÉs", "elements supprimes", "messages supprimés", "messages supprimÉs", "messages supprimes",
    "papelera", "elementos eliminados", "eliminados", "paperera", "cestino", "posta eliminata",
    "elementi eliminati", "lixeira", "lixo", "itens excluídos", "itens excluÍdos", "itens excluidos",
    "itens eliminados", "prullenbak", "prullenmand", "verwijderde items", "papperskorg", "papperskorgen",
    "borttagna objekt", "borttaget", "papirkurv", "slettet post", "slettede elementer", "roskakori", "poistetut",
    "kosz", "elementy usunięte", "elementy usuniĘte", "elementy usuniete", "koš", "koŠ", "kos", "kôš", "kÔŠ", "kos",
    "odstraněná pošta", "odstranĚnÁ poŠta", "odstranena posta", "odstránené položky", "odstrÁnenÉ poloŽky",
    "odstranene polozky", "kuka", "törölt elemek", "tÖrÖlt elemek", "torolt elemek", "coș de gunoi", "coȘ de gunoi",
    "cos de gunoi", "elemente șterse", "elemente Șterse", "elemente sterse", "smeće", "smeĆe", "smece", "prügikast",
    "prÜgikast", "prugikast", "šiukšlinė", "Šiukšlinė", "ŠiukŠlinĖ", "siuksline", "çöp", "Çöp", "ÇÖp", "cop",
    "çöp kutusu", "Çöp kutusu", "ÇÖp kutusu", "cop kutusu", "silinmiş öğeler", "silinmiş Öğeler", "silinmiŞ ÖĞeler",
    "silinmis ogeler", "корзина", "Корзина", "КОРЗИНА", "удаленные", "Удаленные", "УДАЛЕННЫЕ", "удалённые",
    "Удалённые", "УДАЛЁННЫЕ", "кошик", "Кошик", "КОШИК", "видалені", "Видалені", "ВИДАЛЕНІ", "кошче", "Кошче",
    "КОШЧЕ", "κάδος", "Κάδος", "ΚΆΔΟΣ", "διαγραμμένα", "Διαγραμμένα", "ΔΙΑΓΡΑΜΜΈΝΑ", "אשפה", "פריטים שנמחקו",
    "المهملات", "العناصر المحذوفة", "ゴミ箱", "ごみ箱", "削除済みアイテム", "已删除", "已删除邮件", "废件箱", "垃圾桶", "刪除的郵件", "휴지통",
    "지운 편지함", "thùng rác", "thÙng rÁc", "thung rac", "ถังขยะ"
] {
  stop;
}

if anyof (specialuse_exists "${target}" "\\Junk", string :is "${target_name}" [
    "junk", "junk e-mail", "junk email", "junk mail", "junk-e-mail", "junk-mail", "junkmail", "spam", "spams",
    "spambox", "spam mail", "bulk mail", "caughtspam", "probably spam", "spamverdacht", "unerwünscht",
    "unerwÜnscht", "unerwunscht", "courrier indésirable", "courrier indÉsirable", "courrier indesirable",
    "courriers indésirables", "courriers indÉsirables", "courriers indesirables", "indésirable", "indÉsirable",
    "indesirable", "indésirables", "indÉsirables", "indesirables", "éléments indésirables", "Éléments indésirables",
    "ÉlÉments indÉsirables", "elements indesirables", "pourriel", "pourriels", "correo no deseado", "no deseado",
    "no deseados", "correo basura", "correu brossa", "posta indesiderata", "indesiderata", "indesiderati",
    "lixo eletrônico", "lixo eletrÔnico", "lixo eletronico", "lixo eletrónico", "lixo eletrÓnico",
    "lixo eletronico", "lixo electrónico", "lixo electrÓnico", "lixo electronico", "e-mail de lixo",
    "ongewenste e-mail", "ongewenste mail", "ongewenst", "skräppost", "skrÄppost", "skrappost", "uønsket e-post",
    "uØnsket e-post", "uønsket mail", "uØnsket mail", "uønsket post", "uØnsket post", "søppelpost", "sØppelpost",
    "roskaposti", "ruslpóstur", "ruslpÓstur", "ruslpostur", "wiadomości-śmieci", "wiadomości-Śmieci",
    "wiadomoŚci-Śmieci", "wiadomosci-smieci", "niechciane", "nevyžádaná pošta", "nevyŽÁdanÁ poŠta",
    "nevyzadana posta", "nevyžádaná", "nevyŽÁdanÁ", "nevyzadana", "nevyžiadaná pošta", "nevyŽiadanÁ poŠta",
    "nevyziadana posta", "levélszemét", "levÉlszemÉt", "levelszemet", "e-mail nedorit", "mesaje nedorite",
    "neželjena pošta", "neŽeljena poŠta", "nezeljena posta", "bezvrijedna e-pošta", "bezvrijedna e-poŠta",
    "bezvrijedna e-posta", "rämpspost", "rÄmpspost", "rampspost", "šlamštas", "Šlamštas", "ŠlamŠtas", "slamstas",
    "mēstules", "mĒstules", "mestules", "gereksiz", "gereksiz e-posta", "önemsiz e-posta", "Önemsiz e-posta",
    "onemsiz e-posta", "istenmeyen", "спам", "Спам", "СПАМ", "нежелательная почта", "Нежелательная почта",
    "Нежелательная Почта", "НЕЖЕЛАТЕЛЬНАЯ ПОЧТА", "нежелательные", "Нежелательные", "НЕЖЕЛАТЕЛЬНЫЕ",
    "небажана пошта", "Небажана пошта", "Небажана Пошта", "НЕБАЖАНА ПОШТА", "нежелана поща", "Нежелана поща",
    "Нежелана Поща", "НЕЖЕЛАНА ПОЩА", "ανεπιθύμητα", "Ανεπιθύμητα", "ΑΝΕΠΙΘΎΜΗΤΑ", "ανεπιθύμητη αλληλογραφία",
    "Ανεπιθύμητη αλληλογραφία", "Ανεπιθύμητη Αλληλογραφία", "ΑΝΕΠΙΘΎΜΗΤΗ ΑΛΛΗΛΟΓΡΑΦΊΑ", "דואר זבל", "ספאם",
    "البريد العشوائي", "بريد عشوائي", "البريد الإلكتروني غير الهام", "هرزنامه", "迷惑メール", "迷惑", "垃圾邮件", "垃圾郵件", "스팸",
    "스팸함", "스팸편지함", "정크 메일", "thư rác", "thƯ rÁc", "thu rac", "อีเมลขยะ", "จดหมายขยะ"
]) {
  # A mail program's own filter marks as junk what nobody has read.
  if allof (string "${way}" "move", hasflag ["Junk", "$Junk"], not hasflag "\\Seen") { set "way" "program"; }
  pipe :copy "milterd-report" ["spam", "${user}", "${way}"];
  stop;
}

# Only a move from a junk folder to the inbox or an archive is a rescue. An unknown folder may be another junk folder.
if allof (
  anyof (
    string :is "${target}" "INBOX",
    specialuse_exists "${target}" "\\Archive",
    specialuse_exists "${top}" "\\Archive",
    string :is ["${top_name}", "${target_name}"] [
    "archive", "archives", "archiv", "archivo", "archivio", "arquivo", "archief", "arkiv", "archiwum", "архив",
    "Архив", "АРХИВ"
  ]),
  anyof (string "${way} ${target}" "append INBOX", allof (string "${way}" "move", anyof (
    specialuse_exists "${source}" "\\Junk",
    string :is "${source_name}" [
    "junk", "junk e-mail", "junk email", "junk mail", "junk-e-mail", "junk-mail", "junkmail", "spam", "spams",
    "spambox", "spam mail", "bulk mail", "caughtspam", "probably spam", "spamverdacht", "unerwünscht",
    "unerwÜnscht", "unerwunscht", "courrier indésirable", "courrier indÉsirable", "courrier indesirable",
    "courriers indésirables", "courriers indÉsirables", "courriers indesirables", "indésirable", "indÉsirable",
    "indesirable", "indésirables", "indÉsirables", "indesirables", "éléments indésirables", "Éléments indésirables",
    "ÉlÉments indÉsirables", "elements indesirables", "pourriel", "pourriels", "correo no deseado", "no deseado",
    "no deseados", "correo basura", "correu brossa", "posta indesiderata", "indesiderata", "indesiderati",
    "lixo eletrônico", "lixo eletrÔnico", "lixo eletronico", "lixo eletrónico", "lixo eletrÓnico",
    "lixo eletronico", "lixo electrónico", "lixo electrÓnico", "lixo electronico", "e-mail de lixo",
    "ongewenste e-mail", "ongewenste mail", "ongewenst", "skräppost", "skrÄppost", "skrappost", "uønsket e-post",
    "uØnsket e-post", "uønsket mail", "uØnsket mail", "uønsket post", "uØnsket post", "søppelpost", "sØppelpost",
    "roskaposti", "ruslpóstur", "ruslpÓstur", "ruslpostur", "wiadomości-śmieci", "wiadomości-Śmieci",
    "wiadomoŚci-Śmieci", "wiadomosci-smieci", "niechciane", "nevyžádaná pošta", "nevyŽÁdanÁ poŠta",
    "nevyzadana posta", "nevyžádaná", "nevyŽÁdanÁ", "nevyzadana", "nevyžiadaná pošta", "nevyŽiadanÁ poŠta",
    "nevyziadana posta", "levélszemét", "levÉlszemÉt", "levelszemet", "e-mail nedorit", "mesaje nedorite",
    "neželjena pošta", "neŽeljena poŠta", "nezeljena posta", "bezvrijedna e-pošta", "bezvrijedna e-poŠta",
    "bezvrijedna e-posta", "rämpspost", "rÄmpspost", "rampspost", "šlamštas", "Šlamštas", "ŠlamŠtas", "slamstas",
    "mēstules", "mĒstules", "mestules", "gereksiz", "gereksiz e-posta", "önemsiz e-posta", "Önemsiz e-posta",
    "onemsiz e-posta", "istenmeyen", "спам", "Спам", "СПАМ", "нежелательная почта", "Нежелательная почта",
    "Нежелательная Почта", "НЕЖЕЛАТЕЛЬНАЯ ПОЧТА", "нежелательные", "Нежелательные", "НЕЖЕЛАТЕЛЬНЫЕ",
    "небажана пошта", "Небажана пошта", "Небажана Пошта", "НЕБАЖАНА ПОШТА", "нежелана поща", "Нежелана поща",
    "Нежелана Поща", "НЕЖЕЛАНА ПОЩА", "ανεπιθύμητα", "Ανεπιθύμητα", "ΑΝΕΠΙΘΎΜΗΤΑ", "ανεπιθύμητη αλληλογραφία",
    "Ανεπιθύμητη αλληλογραφία", "Ανεπιθύμητη Αλληλογραφία", "ΑΝΕΠΙΘΎΜΗΤΗ ΑΛΛΗΛΟΓΡΑΦΊΑ", "דואר זבל", "ספאם",
    "البريد العشوائي", "بريد عشوائي", "البريد الإلكتروني غير الهام", "هرزنامه", "迷惑メール", "迷惑", "垃圾邮件", "垃圾郵件", "스팸",
    "스팸함", "스팸편지함", "정크 메일", "thư rác", "thƯ rÁc", "thu rac", "อีเมลขยะ", "จดหมายขยะ"
  ])))
) {
  pipe :copy "milterd-report" ["ham", "${user}", "${way}"];
}
