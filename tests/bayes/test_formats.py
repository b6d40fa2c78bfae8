"""A generation's files: what they hold, how large they are, and that those of the first format still serve."""

import math
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode
from msgspec.structs import replace

from milterd.bayes.packed import PackedTokens
from milterd.bayes.rounding import share_rows
from milterd.bayes.tokens import tokenize
from milterd.models.generations import load_generation
from milterd.models.manifests import checksum, read_manifest
from tests.made_up import case, read_message


def test_a_generation_of_some_thousand_samples_is_small(corpus_original):
    files = [path.read_bytes() for path in (corpus_original / "current").iterdir()]
    assert sum(map(len, files)) < 11e6
    assert sum(len(zlib.compress(file)) for file in files) < 2.2e6


def test_the_first_format_gives_the_joints_that_it_always_gave(trained_original, tmp_path):
    chance, slots = np.random.default_rng(1), 1 << 12
    log_prob = chance.uniform(-12, -3, (slots, 2)).astype(np.float32)
    weight = (chance.normal(size=(slots, 2)) * (chance.random((slots, 2)) < 0.4)).astype(np.float16)
    arrays = {"log-prob.npy": log_prob, "weight.npy": weight, "vector.npy": weight * -np.diff(log_prob)}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    checksums = {name: checksum(tmp_path / name) for name in arrays}
    manifest = replace(read_manifest(trained_original / "current"), format=1, spam_prior=0.5, checksums=checksums)
    (tmp_path / "manifest.json").write_bytes(encode(manifest))
    message = read_message(case("00-base-spam").read_bytes())
    tokens = tokenize(message, 12)
    learned, strong = weight[tokens].astype(float).T
    weights = learned / math.sqrt(len(tokens)) + strong / (np.count_nonzero(strong) + 20)
    spam, ham = math.log(0.5) + weights @ log_prob[tokens]

    model = load_generation(tmp_path).model

    verdict = model.judge(message)
    assert (verdict.log_odds, model.classifier.joint_log_ham(tokens)) == pytest.approx((spam - ham, ham), abs=1e-3)
    assert verdict.score == manifest.scale.points(verdict.log_odds)


@given(st.lists(st.tuples(st.floats(-1000, 1000), st.floats(-30, 0)), min_size=1))
def test_shared_rows_stay_close_to_what_they_stand_for(pairs):
    columns = np.array(pairs, np.float32).T
    rows, rounded = share_rows(*columns)
    assert [column[0] for column in rounded] == [0, 0]
    assert np.array(rounded)[:, rows] == pytest.approx(columns, rel=0.0625, abs=0.008)


@given(st.sets(st.integers(0, 1 << 22) | st.integers(65_530, 65_540)))
def test_packed_tokens_come_back_whole(numbers):
    packed = PackedTokens()
    packed.append(np.array(sorted(numbers), np.uint32))
    assert packed[0].tolist() == sorted(numbers)
