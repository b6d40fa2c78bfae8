"""Build the demonstration model from the whole SpamAssassin corpus, into the folder named on the command line."""

import sys

from msgspec.structs import replace

from milterd.bayes.build import Label, TrainingSet
from milterd.cli.serve import DEMO_GENERATION
from milterd.mail.message import read_outline
from milterd.mailboxes.folders import find_messages
from milterd.mailboxes.index import read_index
from milterd.models.generations import write_generation
from milterd.models.manifests import make_current, remove_generation
from milterd.models.publishing import describe
from milterd.storage.layout import Store
from tests.rigs import corpora
from tests.rigs.machine import Unavailable

BITS = 19  # Four bytes a slot, and the rows that they share, make about 3 MB.
END_OF_2002 = 1_041_379_200  # The age of its mail, in place of the time of the build, so that builds are identical.


def main(store: Store) -> None:
    index = corpora.unpacked("spamassassin") / "index"
    labelled = [(spam, source) for spam, path in read_index(index) for source in find_messages(path)]
    labels = [Label(spam) for spam, _ in labelled]
    build = TrainingSet(labels, (read_outline(source.outline()) for _, source in labelled), bits=BITS).build()
    manifest = replace(describe(build, labels, "train"), id=DEMO_GENERATION, created=END_OF_2002)

    store.generations.mkdir(parents=True, exist_ok=True)
    remove_generation(store, manifest.id)
    folder = store.generations / manifest.id
    write_generation(folder, build.model.classifier, manifest)
    make_current(store, manifest.id)
    folder.chmod(0o755)  # A site's model is private; this one is not.
    for file in folder.iterdir():
        file.chmod(0o644)
    print(f"Wrote {folder}, from {manifest.spam:,} spam and {manifest.ham:,} ham.")


if __name__ == "__main__":
    try:
        main(Store(sys.argv[1]))
    except Unavailable as error:
        sys.exit(f"build-demo-model: {error}")
