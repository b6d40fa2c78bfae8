"""`milterd evaluate`, from the command line."""

import json
import os
import re
import stat
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from sklearn import metrics

from tests import made_up
from tests.rigs import corpora
from tests.rigs.daemon import json_lines, run_milterd

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Made-up mail, with a wrong label of each kind among the newest."""
    folder = tmp_path_factory.mktemp("mail")
    index = made_up.write_corpus(folder, spam=80, ham=120)
    (folder / HOSTILE).write_bytes(made_up.compose("a@prize.example.com", f"cash {HOSTILE}", made_up.SPAM_WORDS))
    (folder / "not-spam").write_bytes(made_up.message(False, 999))
    index.write_text(f"{index.read_text()}ham {HOSTILE}\nspam not-spam\n")
    return index


@pytest.fixture(scope="module")
def run(index):
    folder = index.parent
    (folder / "milterd.yaml").write_text("store: no-store\npolicy: {tag_at: 7, reject_at: 12.5}\n")
    options = ["--config", folder / "milterd.yaml", "--report", folder / "report.html", "--json"]
    return json.loads(run_milterd("evaluate", "--index", index, *options).stdout)


@pytest.mark.parametrize("kind", ["weighted", "textbook"])
def test_figures_are_scikit_learns_for_train_then_score(run, index, tmp_path, kind):
    train, test = corpora.split(corpora.read_index(index), "future")
    store = ["--config", index.parent / "milterd.yaml", "--store", tmp_path / "store"]
    run_milterd("train", *store, "--model", kind, "--index", corpora.write_index(tmp_path / "train", train))
    scored = run_milterd("score", *store, "--json", "--index", corpora.write_index(tmp_path / "test", test))
    lines, truth = json_lines(scored.stdout), [entry.is_spam for entry in test]
    called, result = [line["spam"] for line in lines], run["models"][kind]

    assert list(result["confusion"].values()) == metrics.confusion_matrix(truth, called).ravel().tolist()[::-1]
    for name in ("accuracy", "precision", "recall", "f1"):
        assert result[name]["value"] == pytest.approx(getattr(metrics, f"{name}_score")(truth, called))
    area = metrics.roc_auc_score(truth, [line["log_odds"] for line in lines])
    assert result["auc_error"]["value"] == pytest.approx(1 - area)
    assert result["worst_flagged"][0]["log_odds"] == lines[-2]["log_odds"]
    for row in result["thresholds"]:
        rejected = [spam for spam, line in zip(truth, lines, strict=True) if line["score"] >= row["points"]]
        assert (row["spam_rejected"]["count"], row["ham_rejected"]["count"]) == (sum(rejected), rejected.count(False))
    # With so little ham, "at 0.1%" is what the lowest tag_at above all of it would miss.
    highest_ham = max(0.9, *(line["score"] for spam, line in zip(truth, lines, strict=True) if not spam))
    missed = sum(line["score"] <= highest_ham for spam, line in zip(truth, lines, strict=True) if spam)
    assert result["missed_at_1_in_1000"]["count"] == missed


def test_wrong_labels_are_named_and_no_store_is_made(run, index):
    result = run["models"]["weighted"]

    assert result["worst_flagged"][0]["source"] == str(index.parent / HOSTILE)
    assert result["worst_missed"][0]["source"] == str(index.parent / "not-spam")
    assert {3, 7, 12.5} < {row["points"] for row in result["thresholds"]}
    assert [point["samples"] for point in result["learning_curve"]] == [70, 141]
    assert not (index.parent / "no-store").exists()


def test_the_report_is_private_self_contained_and_keeps_names_as_text(run, index):
    report = index.parent / "report.html"
    page = Page(report.read_text())
    addresses = [value for _, attributes in page.tags for name, value in attributes.items() if name in ("src", "href")]

    assert stat.S_IMODE(report.stat().st_mode) == 0o600
    assert "<img src=x onerror=alert(1)>\\x1b[2J" in page.text
    assert "The level in use is 7.0 points" in page.text
    assert page.text.index("7 (tag_at)") < page.text.index("The error trade-off") < page.text.index("Confusion matrix")
    assert "script" not in dict(page.tags)
    assert addresses == []
    plots = [ElementTree.fromstring(plot) for plot in re.findall("<svg.*?</svg>", report.read_text())]
    assert len(plots) == 4
    assert all("Ham flagged" in plots[3].itertext() and plot.findall("g/path") for plot in plots)


def test_folders_are_cut_by_delivery_time_and_the_text_is_safe_for_a_terminal(index, tmp_path):
    made_up.write_corpus(tmp_path, spam=50, ham=49)
    (tmp_path / "ham" / f"0{HOSTILE}").write_bytes((index.parent / HOSTILE).read_bytes())
    for age, path in enumerate(sorted((tmp_path / "ham").iterdir(), reverse=True)):
        os.utime(path, (0, 1_600_000_000 - age * 86400))
    folders = ["--spam", tmp_path / "spam", "--ham", tmp_path / "ham", "--ham", tmp_path / "nowhere"]

    result = run_milterd("evaluate", "--store", tmp_path / "none", *folders, check=False)

    assert "Tested on 15 spam and 15 ham" in result.stdout
    assert "Of spam that is new to a site" in result.stdout
    assert "textbook" not in result.stdout
    assert "alert(1)>\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout
    assert result.returncode == 1
    assert "nowhere" in result.stderr


def test_the_stored_samples_are_used_and_the_active_model_is_left_alone(trained_store):
    def models():
        return (trained_store / "current").readlink(), sorted((trained_store / "generations").iterdir())

    before = models()

    result = json.loads(run_milterd("evaluate", "--store", trained_store, "--split", "holdout", "--json").stdout)

    assert (result["train"], result["test"]) == ({"spam": 140, "ham": 770}, {"spam": 60, "ham": 330})
    assert models() == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "holds no samples"),
        (["--spam", made_up.CASES], "at least 40 different messages of each class"),
        (["--report", "/no/such/folder/report.html"], "cannot write"),
    ],
)
def test_bad_input_gets_its_cause_and_changes_nothing(tmp_path, options, words):
    result = run_milterd("evaluate", "--store", tmp_path, *options, check=False)

    assert result.returncode == 1
    assert words in result.stderr
    assert "Traceback" not in result.stderr
    assert list(tmp_path.iterdir()) == []
