"""`milterd database`, and the schema on both databases."""

import importlib
import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import milterd
from milterd.config import Config
from milterd.mail.message import read_outline
from milterd.mail.outline import split_message
from milterd.models.generations import load_current
from milterd.quarantine import queries
from milterd.quarantine.reviewers import Reviewer
from milterd.quarantine.search import Filter
from milterd.senders import correspondents, rules
from milterd.senders.activity import Sent
from milterd.senders.published import about
from milterd.senders.rule import Rule
from milterd.storage import SCHEMA_VERSION
from milterd.storage.database import metadata
from milterd.storage.layout import Store
from milterd.storage.site import Site
from milterd.web import logins
from tests import made_up
from tests.rigs.daemon import Milterd, json_lines, run_milterd
from tests.rigs.load import Load
from tests.rigs.machine import output_of
from tests.rigs.mail import HAM, SPAM
from tests.rigs.postgresql import PostgreSQL

HOLDING = {"policy": {"quarantine_at": 5}, "quarantine": {"smtp": "127.0.0.1:10026"}}
HELD = SPAM.replace(b"\n", b"\r\n")

# A module that defines tables adds them to `metadata` when it is imported.
for path in sorted(Path(milterd.__file__).parent.rglob("*.py")):
    if "sa.Table(" in path.read_text():
        importlib.import_module(".".join(path.relative_to(Path(milterd.__file__).parents[1]).with_suffix("").parts))


@pytest.fixture(scope="module")
def server():
    with PostgreSQL() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("server").fresh_database() if request.param == "postgresql" else None


class Host:
    def __init__(self, store, url=None):
        self.store, self.url = store, url
        self._config = store.with_suffix(".yaml")
        self._config.write_text(json.dumps(HOLDING | {"store": str(store), "database": url}))

    def run(self, *arguments, **options):
        return run_milterd(*arguments, "--config", self._config, **options)

    def refusal(self, *arguments):
        result = self.run(*arguments, check=False)
        assert (result.returncode, len(result.stderr.splitlines())) == (1, 1), result.stderr
        return result.stderr

    def open(self):
        return closing(Site(Config(store=str(self.store), database=self.url)))

    def rows(self):
        """All that the database holds, less what depends on where the files lie."""
        found = {}
        with self.open() as opened, opened.database.reading() as connection:
            for name in metadata.tables.keys() - {"shared_generations", "held_contents"}:
                columns = [column for column in metadata.tables[name].columns if column.name != "spool"]
                rows = map(tuple, connection.execute(sa.select(*columns)))
                found[name] = {row for row in rows if not str(row[0]).startswith("spool ")}
        return found

    def held(self):
        return {entry["queue_id"]: entry["id"] for entry in json_lines(self.run("quarantine", "list", "--json").stdout)}

    def held_message(self, queue_id):
        with self.open() as opened:
            (entry,) = queries.find(opened, Reviewer.admin(""), Filter(search=queue_id))
            return queries.read(opened, entry)[1]

    def verdict(self):
        generation = load_current(Store(self.store))
        return generation.manifest.id, generation.model.judge(read_outline(split_message(HAM)))


@pytest.fixture(scope="module")
def used_original(once, trained_original):
    """A store with a user's label, two generations, decisions, held mail and a login, and a backup of it."""

    def fill(folder):
        site = Host(shutil.copytree(trained_original, folder / "store", symlinks=True))
        site.run("learn", "--spam", "--reporter", "renée", "--wait", stdin=made_up.message(True, 9000))
        with Milterd(site.store, HOLDING) as daemon:
            daemon.send(HAM)
            daemon.send(SPAM, queue_id="HELD1")
        site.run("trace", "HELD1")
        site.held()
        with site.open() as opened, opened.database.writing() as connection:
            connection.execute(logins.logins.insert().values(name="admin", password_hash="none"))
            rules.insert_rules(connection, [Rule("pest@example.org", "", "block")])
            correspondents.remember(connection, [Sent("bob@example.test", ["friend@example.org"], "1@example", True)])
        site.run("database", "backup", folder / "backup.zip")

    return once("used", fill)


@pytest.fixture
def used(used_original, tmp_path):
    return Host(shutil.copytree(used_original / "store", tmp_path / "used", symlinks=True))


def test_the_migrations_make_the_tables_that_the_code_expects_even_when_hosts_race(url, tmp_path):
    sites = [Host(tmp_path / f"host{number if url else ''}", url) for number in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda site: site.run("learn", "--spam", stdin=SPAM), sites))

    with sites[0].open() as opened, opened.database.connect() as connection:
        assert opened.database.stored_schema() == SCHEMA_VERSION
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_move_copies_everything_and_leaves_the_source_working(used, server, tmp_path):
    url, before = server.fresh_database(), used.rows()

    result = used.run("database", "move", url)

    other_host = Host(tmp_path / "other", url)
    assert "1,301 samples, 2 generations and 1 held message" in result.stdout
    assert all(
        before[name] for name in ("samples", "labels", "decisions", "held", "logins", "sender_rules", "sent_hashes")
    )
    assert other_host.rows() == used.rows() == before
    assert len(json_lines(other_host.run("model", "list", "--json").stdout)) == 2
    assert other_host.verdict() == used.verdict()
    for site in (used, other_host):
        assert site.held_message("HELD1") == HELD
    assert "is not empty" in used.refusal("database", "move", url)
    assert other_host.rows() == before


def test_a_move_leaves_another_programs_database_alone(used, server):
    url = server.fresh_database()
    with Host(used.store, url).open() as opened:
        with opened.database.connect() as connection:
            connection.exec_driver_sql("CREATE TABLE invoices AS SELECT 1 AS number")
            connection.commit()

        assert "invoices" in used.refusal("database", "move", url)
        assert opened.database.stored_schema() is None


def test_a_move_that_cannot_be_made_says_why_and_shows_no_password(used, tmp_path):
    nowhere = f"postgresql://milterd:secret@/mail?host={tmp_path}"
    unreachable = used.refusal("database", "move", nowhere)

    assert "check that it is running" in unreachable
    assert "secret" not in unreachable
    assert "not a PostgreSQL URL" in used.refusal("database", "move", "mysql://localhost/mail")
    assert "there is no store" in Host(tmp_path / "mistyped").refusal("database", "move", nowhere)


def test_a_backup_restores_to_either_database(used, used_original, url, tmp_path):
    restored = Host(tmp_path / "restored", url)

    restored.run("database", "restore", used_original / "backup.zip")

    assert restored.rows() == used.rows()
    assert restored.verdict() == used.verdict()
    assert restored.held_message("HELD1") == HELD
    assert not any(path.stat().st_mode & 0o077 for path in restored.store.rglob("*"))
    assert "is not empty" in restored.refusal("database", "restore", used_original / "backup.zip")


def test_a_backup_of_a_busy_site_has_all_that_was_acknowledged_before_it(used, url, tmp_path):
    if url:
        used.run("database", "move", url)
    (backups := tmp_path / "backups").mkdir()
    trapping = HOLDING | {"database": url, "policy": {"quarantine_at": 5, "spam_traps": ["user"]}}
    with Milterd(used.store, trapping) as daemon:
        assert "stop it first" in used.refusal("database", "move", url or "postgresql:///unused")
        # Each message is held, and learned too, so that labels, builds and indexing all go on during the backup.
        with Load(daemon, lambda number: SPAM.replace(b"base-spam", b"%d" % number), threads=1, pause=0.02) as load:
            load.wait_for_more(30)
            acknowledged = len(load.replies)
            path = daemon.run("database", "backup", backups).stdout.strip()
    restored = Host(tmp_path / "restored")
    restored.run("database", "restore", backups)

    status = json.loads(restored.run("status", "--json").stdout)
    assert [(str(file), file.stat().st_mode & 0o777) for file in backups.iterdir()] == [(path, 0o600)]
    assert {"HELD1", *(f"LOAD{number}" for number in range(acknowledged))} <= restored.held().keys()
    assert status["reporters"]["spam-trap"]["spam"] >= acknowledged
    assert status["ready"]
    assert list(used.store.glob(".backup*")) == []


def test_a_backup_from_one_host_has_the_mail_that_another_holds(used, server, tmp_path):
    url = server.fresh_database()
    used.run("database", "move", url)
    other_host, restored = Host(tmp_path / "other", url), Host(tmp_path / "restored")
    other_host.store.mkdir()

    other_host.run("database", "backup", tmp_path / "backup.zip")
    restored.run("database", "restore", tmp_path / "backup.zip")

    assert restored.held_message("HELD1") == HELD
    assert restored.verdict() == used.verdict()


def test_pg_dump_covers_the_model_and_the_held_mail(used, server, tmp_path):
    url, other_url = server.fresh_database(), server.fresh_database()
    used.run("database", "move", url)

    output_of(server.programs / "psql", "--dbname", other_url, input=output_of(server.programs / "pg_dump", url))

    restored = Host(tmp_path / "restored", other_url)
    assert restored.rows() == used.rows()
    restored.run("model", "list")
    assert restored.verdict() == used.verdict()
    assert restored.held_message("HELD1") == HELD


def test_restoring_over_a_damaged_database_keeps_the_mail_held_since_the_backup(used, used_original):
    with Milterd(used.store, HOLDING) as daemon:
        daemon.send(SPAM, queue_id="HELD2")
    for file in used.store.glob("milterd.sqlite*"):
        file.unlink()
    (used.store / "milterd.sqlite").write_bytes(b"damaged" * 1000)

    assert "milterd.sqlite* away" in used.refusal("database", "restore", used_original / "backup.zip")
    (used.store / "milterd.sqlite").unlink()
    used.run("database", "restore", used_original / "backup.zip")

    assert used.held().keys() == {"HELD1", "HELD2"}


def test_after_a_restore_workers_read_the_restored_rules_and_correspondents(used, used_original):
    def published():
        rules, *sent = (about(Store(used.store), name).rows for name in ("rules", "sent", "sent-lately"))
        return rules, sum(sent)

    def publish():
        rules.publish_rules(opened)
        correspondents.publish_hashes(opened)

    with used.open() as opened:
        publish()
        at_the_backup = published()
        with opened.database.writing() as connection:
            rules.insert_rules(connection, [Rule("later@example.org", "", "block")])
            correspondents.remember(connection, [Sent("bob@example.test", ["later@example.org"], "2@example", True)])
        publish()
    assert published() == (2, 2 * at_the_backup[1])
    for file in used.store.glob("milterd.sqlite*"):
        file.unlink()

    used.run("database", "restore", used_original / "backup.zip")

    assert published() == at_the_backup


def add_member(path):
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("held/../../escaped", "text")


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


def test_a_damaged_backup_is_refused_and_nothing_is_restored(used_original, tmp_path):
    site = Host(tmp_path / "restored")
    for damage, cause in (
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (flip_a_byte, "is damaged"),
        (add_member, "no place in a store"),
    ):
        damage(path := shutil.copy(used_original / "backup.zip", tmp_path / "damaged.zip"))
        assert cause in site.refusal("database", "restore", path)

    assert not any(site.rows().values())
    assert [*site.store.glob("generations/*"), *site.store.glob(".backup*"), *tmp_path.rglob("escaped")] == []


def test_the_newest_backup_in_a_folder_is_chosen_by_its_time_alone(used_original, tmp_path):
    shutil.copy(used_original / "backup.zip", tmp_path / "milterd-20270101-000000.zip")
    for other in ("milterd-20261231-000000.zip", "milterd-old.zip"):
        (tmp_path / other).touch()
    assert "milterd-20270101-000000.zip" in Host(tmp_path / "restored").run("database", "restore", tmp_path).stdout


def test_a_backup_replaces_an_earlier_one_but_no_other_file(used, used_original, tmp_path):
    earlier = shutil.copy(used_original / "backup.zip", tmp_path / "backup.zip")
    inode = earlier.stat().st_ino

    used.run("database", "backup", earlier)

    assert earlier.stat().st_ino != inode
    assert "not a milterd backup" in used.refusal("database", "backup", used.store / "milterd.sqlite")
    assert "there is no folder" in used.refusal("database", "backup", tmp_path / "missing/backup.zip")
