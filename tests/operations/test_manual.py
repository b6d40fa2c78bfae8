import os
import re
import subprocess

from tests.rigs.machine import CHECKOUT, need_program

PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), CHECKOUT / "model_store/README.md"]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    broken = [
        (page.name, path, anchor)
        for page, path, anchor in links
        if not (target := page.parent / path if path else page).exists() or (anchor and anchor not in anchors(target))
    ]
    assert len(links) > 100
    assert broken == []


def test_the_readme_adds_milterd_after_the_milters_there_are_for_a_user_without_sbin_on_the_path(tmp_path):
    postconf = need_program("postconf", "postfix")
    (tmp_path / "main.cf").write_text("smtpd_milters = inet:localhost:11332\nnon_smtpd_milters = $smtpd_milters\n")
    (tmp_path / "master.cf").write_text("")
    for file in tmp_path.iterdir():
        os.utime(file, (0, 0))  # postconf waits for a file that has only just been written.
    lines = re.findall(r"(?m)^ *sudo postconf .*", (CHECKOUT / "README.md").read_text())
    sudo = f'sudo() {{ shift; {postconf} -c {tmp_path} "$@"; }}'

    subprocess.run(["/bin/sh", "-ec", "\n".join([sudo, *lines])], env={"PATH": "/nonexistent"}, check=True)

    written = dict(line.split(" = ", 1) for line in (tmp_path / "main.cf").read_text().splitlines())
    assert written["non_smtpd_milters"] == "inet:localhost:11332"
    assert written["smtpd_milters"].startswith("inet:localhost:11332 { unix:milterd/milter.sock,")
