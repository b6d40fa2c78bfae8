"""The marks that mail programs, servers and mailing services leave on a message, and which of them each style uses."""

from typing import NamedTuple


class Program(NamedTuple):
    message_id: str
    boundary: str
    headers: str = ""
    signer: str = ""
    """Who signs beside the sender's own domain."""
    tracker: str = ""
    """The address that it puts in the place of each link."""


_PHP_MAILER = "X-Mailer: PHPMailer 6.{d}.1 (https://github.com/PHPMailer/PHPMailer)"
_JAVA = "----=_Part_{n}_{n}.{n}"
GMAIL = Program("CA{id}+{id}={id}@mail.gmail.com", "000000000000{hex}")
OUTLOOK = Program("{ref}MB{n}{hex}@{ref}.{eurprd0|namprd1|apcprd0}4.prod.outlook.com", "_000_{ref}MB{n}{hex}_")
YAHOO = Program("{n}.{n}.{n}@mail.yahoo.com", _JAVA, "X-Mailer: WebService/1.1.{n} YMailNorrin")
THUNDERBIRD = Program("{uuid}@{domain}", "------------{id}", "User-Agent: Mozilla Thunderbird")
APPLE = Program("{uuid}@{domain}", "Apple-Mail=_{uuid}", "X-Mailer: {Apple Mail (2.3776.700.51)|iPhone Mail (22B91)}")
WEBMAIL = {"gmail.com": GMAIL, "outlook.com": OUTLOOK, "hotmail.com": OUTLOOK, "yahoo.com": YAHOO, "icloud.com": APPLE}
DESKTOPS = (
    *(GMAIL, GMAIL, OUTLOOK, OUTLOOK, OUTLOOK, THUNDERBIRD, APPLE),
    Program("{hex}${hex}${hex}$@{domain}", "----=_NextPart_000_0{code}.{ref}", "X-Mailer: Microsoft Outlook 16.0"),
    Program("{hex}{hex}@{domain}", "=_{hex}{hex}", "{User-Agent: Roundcube Webmail/1.6.5|}"),
    Program("{n}.{n}.{n}.JavaMail.zimbra@{domain}", "=_{uuid}", "X-Mailer: Zimbra 8.8.15_GA_{code}"),
    Program("{n}{n}@{domain}", "----=_001_NextPart{n}_=----", "X-Priority: 3\nX-Mailer: Foxmail 7.2.25.{d}[cn]"),
    Program("{n}{n}.{hex}@{domain}", "----=_NextPart_000_0012_{ref}.{ref}"),
)
DEVELOPERS = (
    *(GMAIL, THUNDERBIRD, THUNDERBIRD, APPLE),
    Program("{id}@{word}", "{id}", "{User-Agent: Mutt/2.2.12 (2023-09-09)|}"),
    Program("87{letters}.fsf@{domain}", "=-=-=", "User-Agent: Gnus/5.13 (Gnus v5.13)"),
    Program("{hex}{hex}.camel@{domain}", "=-{id}", "User-Agent: Evolution 3.52.3"),
    Program("{n}{n}.{n}-1-{user}@{domain}", "{id}", "X-Mailer: git-send-email 2.43.0"),
)
SERVERS = (
    Program("{id}{id}@{|www.|mail.}{domain}", "b1{=|}_{id}{id}", _PHP_MAILER),
    Program("{n}.{n}.{n}{.JavaMail.root|.JavaMail.app|}@{word}{d}{|.{domain}}", _JAVA),
    Program("{n}.{n}.{n}@{word}-{hex}", "==============={n}{n}=="),
    Program("{hex}{hex}@{domain}", "{_=_swift_{n}_{hex}_=_|{ref}}"),
    Program("{uuid}@{domain}", "--_NmP-{hex}-Part_1"),
    Program("{hex}_{hex}@{word}-{d}.mail", "--==_mimepart_{hex}_{hex}"),
    Program("{ref}{ref}@{ref}.{domain}", "--boundary_{d}_{uuid}", "{X-Priority: 3|Importance: normal|}"),
    Program("{n}{n}.{hex}@{mail.|smtp.|}{domain}", "{hex}{hex}"),
    Program("E1{id}-{ref}@{word}.{domain}", "=_{hex}", "{X-Mailer: PHP/8.1.{d}|}"),
)
SERVICES = (
    Program(
        "{id}@geopod-ismtpd-{d}", "{hex}{hex}{hex}", "", "sendgrid.{net|info}", "u{n}.ct.sendgrid.net/ls/click?upn="
    ),
    Program(
        "{id}@geopod-ismtpd-{d}", "{hex}{hex}{hex}", "", "", "{url{code}|links|ablink.mail}.{domain}/ls/click?upn="
    ),
    Program("0100{hex}-{uuid}-000000@email.amazonses.com", _JAVA, "", "amazonses.com"),
    Program("0102{hex}-{uuid}-000000@eu-west-1.amazonses.com", _JAVA, "", "amazonses.com", "{id}.r.awstrack.me/L0/"),
    Program(
        "{hex}{hex}.{hex}.{n}.{hex}@mail{d}.{atl|suw}{d}.{mcsv|mcdlv|rsgsv}.net",
        "_----------=_MCPart_{n}",
        "X-Mailer: Mailchimp Mailer - **CID{hex}**",
        "mailchimpapp.net",
        "{word}.us{d}.list-manage.com/track/click?u=",
    ),
    Program("{n}.{n}.{hex}.{n}@mail{d}.mandrillapp.com", "_av-{id}", "", "mandrillapp.com", "mandrillapp.com/track/"),
    Program(
        "{uuid}@{ind|atl|dfw}1s0{d}mta{d}.xt.local", "{id}=_?:", "", "{|s7.y.mc.salesforce.com}", "click.{domain}/?qs="
    ),
    Program("{n}{n}.{hex}@{mg.|}{domain}", "{hex}{hex}", "", "{mailgun.org|}", "email.{mg.|}{domain}/c/"),
    Program("{ref}{ref}@klaviyomail.com", "{hex}{hex}", "", "klaviyomail.com", "{trk.klclick|ctrk.klclick1}.com/l/"),
    Program("{n}{n}.{n}@smtp-relay.mailin.fr", "{hex}", "X-Mailer: Sendinblue", "", "{letters}.r.sp1-brevo.net/mk/cl/"),
    Program("{hex}.{id}@mailjet.com", "=-{id}", "", "{mailjet.com|}", "{letters}.mjt.lu/lnk/"),
    Program("{uuid}@mtasv.net", "mk3-{hex}{hex}", "", "pm.mtasv.net", "{click|track}.pstmrk.it/3s/"),
    Program(
        "{ref}.{code}.{ref}@{letters}.mta1vrest.cc.prd.sparkpost", "_----{id}", "", "", "go.sparkpostmail.com/f/a/"
    ),
    Program("{n}.{uuid}@bf{d}.hubspotemail.net", _JAVA, "", "hubspotemail.net", "{ref}.na1.hubspotlinks.com/Ctc/"),
    Program("0.1.{d}.{ref}.{hex}.0@{omp|pmta}.{domain}", "----{id}", "", "", "{e|t|link|news}.{domain}/pub/cc?_ri_="),
    Program(
        "{n}.{n}.{n}@synd.ccsend.com", _JAVA, "X-Mailer: Roving Constant Contact", "ccsend.com", "r20.rs6.net/tn.jsp?f="
    ),
)


class Style(NamedTuple):
    programs: tuple[Program, ...]
    footer: str
    """The topic in footers.txt that it ends with,"""
    footer_lines: tuple[int, int]
    """and the fewest and most lines of it."""
    html_share: float
    is_designed: bool = False
    """Its HTML is laid out in tables, with a logo and buttons."""


STYLES = {
    "bulk": Style(SERVICES * 2 + SERVERS, "bulk", (3, 7), 1.0, is_designed=True),
    "notice": Style(SERVICES + SERVERS * 2, "notice", (1, 6), 0.85, is_designed=True),
    "blast": Style(SERVERS * 4 + SERVICES[:4], "bulk", (0, 3), 0.9, is_designed=True),
    "script": Style(SERVERS * 4 + DESKTOPS, "notice", (0, 1), 0.75),
    "person": Style(DESKTOPS, "person", (0, 2), 0.7),
    "text": Style(SERVERS, "notice", (0, 0), 0.0),
    "list": Style(DEVELOPERS, "list", (0, 1), 0.1),
}
