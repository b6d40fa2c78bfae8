import re
from pathlib import Path

import pytest

from milterd import config_file
from milterd.config import Config, parse_nameserver
from milterd.config_file import find_config, load_config, read_config
from milterd.errors import MilterdError
from milterd.mail.addresses import parse_network
from milterd.system.sockets import parse_socket

SHIPPED = Path(__file__).parents[1] / "config/milterd.yaml"


def read(tmp_path, text):
    (tmp_path / "m.yaml").write_bytes(text.encode())
    return read_config(tmp_path / "m.yaml")


def test_the_shipped_file_shows_every_setting_with_its_default(tmp_path):
    text = re.sub(r"(?m)^( *)# (?=\w+: )", r"\1", SHIPPED.read_text())
    defaults = re.sub(r"(?i)(for example:\n)(?: *\w+: .*\n)+", r"\1", text)

    assert read_config(SHIPPED) == read(tmp_path, defaults) == Config()
    assert read(tmp_path, text).policy.reject_at == 15
    assert len(re.findall(r"(?m)^ *\w+:", text)) == len(config_file._keys(Config))


def test_a_file_is_read_as_people_save_it(tmp_path):
    read_back = read(
        tmp_path, '\ufeff\r\nStore: data\r\n\r\nPOLICY:\r\n  Reject_At: "12"\r\n  spam_traps: trap\r\nweb:\r\n'
    )
    assert (read_back.store, read_back.policy.reject_at, read_back.policy.spam_traps) == (
        str(tmp_path / "data"),
        12,
        ("trap",),
    )


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("policy: {rejct_at: 9}", "'policy.rejct_at' is not a setting; did you mean policy.reject_at"),
        ("reject_at: 9", "did you mean policy.reject_at"),
        ("policy: {reject_at: 2}", "policy.reject_at is 2; use a number of at least 5.0"),
        ("policy: {reject_at: .nan}", "policy.reject_at is nan"),
        ("policy: {shadow: maybe}", "use true or false"),
        ("policy: {quarantine_at: 8}", "needs quarantine.smtp"),
        ("{policy: {quarantine_at: 9, reject_at: 8}, quarantine: {smtp: 'h:1'}}", "put it above"),
        ("policy: {internal_networks: [lan]}", "policy.internal_networks: 'lan' is not a network"),
        ("milter: {workers: 0}", "a whole number from 1 to 64"),
        ("milter: {socket: 'inet:host:99999'}", "milter.socket: "),
        ("database: mysql://secret@host", "database: this is not a PostgreSQL URL"),
        ("policy: {}\npolicy: {}", "line 2: 'policy' appears twice"),
        ("policy:\n\treject_at: 9", "line 2"),
        ("policy:\n  tag_at:8\n  # shadow: true\n\n  reject_at: 9", "line 5, or line 2 before it"),
        ("policy:\r\n   tag_at: 8\r\n  # shadow: true\r\n  reject_at: 9", "line 4, or line 2 before it"),
        ("store: !!bool x", "put it in quotes"),
        ("quarantine: {digest_to: '@example.test'}", "is a whole domain"),
        ("quarantine: {keep_days: 1:30}", "quarantine.keep_days is '1:30'"),
        ("web: {listen: '::1'}", "write HOST:PORT"),
        ("{milter: {socket: 'inet:9@h'}, spamd: {socket: 'inet:h:9'}}", "give each its own"),
        ("policy: 5", "policy is 5; use settings, each written as 'key: value'"),
        ("[1]", "the file is a list"),
        ("policy: {spam_traps: [[a]]}", "item 1 of policy.spam_traps is not text"),
        ("policy: {spam_traps: {a: b}}", "policy.spam_traps is a section; use a list of text"),
        ("policy: {blocked_attachments: [exe, 001]}", "item 2 of policy.blocked_attachments is not text; put it in"),
        ("policy:\n  protected_names: Ann Lee, Bob Smith", "is not one person's name; write each as a list item"),
        ("policy: {tag_at: 9, reject_at: 8}", "policy.reject_at is 8; use a number of at least 9.0"),
        ("policy: {recipients: [a]}", "policy.recipients is a list; use a line for each recipient"),
        ("policy: {recipients: {'*@b.test': {}}}", "policy.recipients: '*@b.test' is not a recipient"),
        ("policy: {recipients: {'@b.test': 8}}", "policy.recipients.@b.test is 8; use settings"),
        ("policy: {recipients: {'@b.test': {tag: 8}}}", "did you mean policy.recipients.@b.test.tag_at"),
        ("policy: {recipients: {'@b.test': {tag_at: null}}}", "policy.recipients.@b.test.tag_at is empty"),
        ("policy: {recipients: {'@b.test': {tag_at: 9, reject_at: 8}}}", "@b.test.reject_at is 8"),
        ("policy: {recipients: {'@b.test': {quarantine_at: 8}}}", "needs quarantine.smtp"),
        ("policy: {relays: [backup-mx]}", "policy.relays: 'backup-mx' is not a network"),
        ("dns: {nameservers: resolver.test}", "dns.nameservers: 'resolver.test' is not a name server"),
        ("web: {url: mail.example.com}", "web.url: "),
        ("policy: {whitelist: [a@b.test]}", "`milterd senders allow`"),
        ("blacklist_from: a@b.test", "`milterd senders block`"),
        pytest.param("store: " + "[" * 3000, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(tmp_path, text, advice):
    with pytest.raises(MilterdError, match=r"m\.yaml: .*" + re.escape(advice)):
        read(tmp_path, text)


def test_a_recipients_levels_come_from_the_most_specific_entry_that_gives_them(tmp_path):
    policy = read(
        tmp_path,
        """
        quarantine: {smtp: "10026"}
        policy:
          tag_at: 4
          recipients:
            "@Example.com": {quarantine_at: 8.0, reject_at: 15.0}
            sales@example.com: {tag_at: 10.0, quarantine_at: null}
            sales+web@example.com: {reject_at: null}
            empty@example.com:
        """,
    ).policy

    assert policy.levels_for("ann@other.test") == (4, None, None)
    assert policy.levels_for("Ann@EXAMPLE.com") == policy.levels_for("empty@example.com") == (4, 8, 15)
    assert policy.levels_for("sales+fair@example.com") == (10, None, 15)
    assert policy.levels_for("sales+web@example.com") == (10, None, None)


def test_a_name_server_may_have_a_port():
    assert [*map(parse_nameserver, ["::1", "[::1]:54", "127.0.0.1"])] == [("::1", 53), ("::1", 54), ("127.0.0.1", 53)]


def test_a_leading_zero_does_not_make_a_number_octal(tmp_path):
    limits = read(tmp_path, "quarantine: {keep_days: 030, max_total_mb: 1_000}").quarantine
    assert (limits.keep_days, limits.max_total_mb) == (30, 1000)


def test_a_mapped_network_is_the_one_that_clients_come_from():
    assert parse_network("[::ffff:192.0.2.0]/120") == parse_network("192.0.2.0/24")


def test_the_machines_settings_are_for_its_own_store_alone(tmp_path, monkeypatch):
    machine = read(tmp_path, "store: site\ndatabase: postgresql://db/site")
    monkeypatch.setattr(config_file, "DEFAULT_PATH", tmp_path / "m.yaml")
    assert load_config() == load_config(store=tmp_path / "site") == machine
    assert load_config(store=tmp_path / "trial").database is None
    assert [find_config(None, tmp_path / name)[1] for name in ("site", "trial")] == [tmp_path / "m.yaml", None]


@pytest.mark.parametrize(
    ("spec", "address"),
    [
        ("unix:/a b", "/a b"),
        ("inet:8895@localhost", ("localhost", 8895)),
        ("inet:[::1]:8895", ("::1", 8895)),
        ("inet6:8895", ("::1", 8895)),
        ("inet:8895", ("127.0.0.1", 8895)),
    ],
)
def test_sockets_are_read_in_both_mtas_forms(spec, address):
    assert parse_socket(spec) == address
