"""The readers of the data sets, on small files in each one's format."""

import gzip
import io
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from _harness import images, scores, texts
from _harness.data import IGNORED, PADDING
from _harness.options import parse
from scipy.io import savemat


def options(**settings):
    return parse(None, ["model"], ["set"], [], **settings)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALTIDE_DATA", str(tmp_path))

    def make(name):
        (tmp_path / name).mkdir()
        return tmp_path / name

    return make


def write_tar(path, members):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def test_fashion_mnist_is_read_up_to_the_samples_asked_for(folder):
    root, pixels = folder("fashion_mnist"), np.arange(5 * 2 * 3, dtype=np.uint8)
    for split in ("train", "t10k"):
        (root / f"{split}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">4I30B", 2051, 5, 2, 3, *pixels))
        )
        (root / f"{split}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(struct.pack(">2I5B", 2049, 5, 9, 8, 7, 6, 5))
        )
    data = images.fashion_mnist(options(train_samples=2, test_samples=99))
    assert data.train.inputs[1].tolist() == [[[6, 7, 8], [9, 10, 11]]]
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([9, 8], [9, 8, 7, 6, 5])


def test_cifar10_joins_its_batches_in_order(folder):
    red = np.repeat(np.uint8([200, 0, 0]), 1024)[None]
    labels = {"data_batch_2": 2, "test_batch": 7, "data_batch_1": 1}
    members = {name: pickle.dumps({b"data": red, b"labels": [label]}) for name, label in labels.items()}
    members |= {"batches.meta": b"", "readme.html": b""}
    write_tar(folder("cifar10") / "cifar-10-python.tar.gz", {f"cifar-10-batches-py/{k}": v for k, v in members.items()})
    data = images.cifar10(options())
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 2], [7])
    assert data.train.inputs.mean(axis=(0, 2, 3)).tolist() == [200, 0, 0]


def test_each_flower_keeps_its_label(folder):
    pillow = pytest.importorskip("PIL.Image")
    root, members = folder("flowers"), {}
    for number in (3, 1, 4, 2):
        pillow.new("L", (300, 250), 50 * number).save(picture := io.BytesIO(), "JPEG")
        members[f"jpg/image_{number:05}.jpg"] = picture.getvalue()
    write_tar(root / "102flowers.tgz", members)
    savemat(root / "imagelabels.mat", {"labels": np.uint8([[11, 21, 31, 41]])})
    savemat(root / "setid.mat", {"tstid": np.uint16([[1, 2, 4]]), "trnid": np.uint16([[3]])})
    data = images.flowers(options())
    assert data.train.inputs.shape == (3, 3, 224, 224)
    assert data.train.inputs[:, 0, 0, 0] / 5 == pytest.approx(data.train.labels, abs=1)
    assert data.test.labels.tolist() == [30]


def test_reviews_are_held_out_and_rare_words_are_unknown(folder):
    with zipfile.ZipFile(folder("polarity") / "sentence_polarity.zip", "w") as archive:
        archive.writestr("sentence_polarity/rt-polarity.neg", "".join(f"dull n{n}\n" for n in range(10)))
        archive.writestr("sentence_polarity/rt-polarity.pos", "".join(f"fine p{n}\n" for n in range(10)))
    data = texts.polarity(options())
    assert (len(data.train), len(data.test), data.features) == (18, 2, 4)
    assert len(set(zip(data.train.inputs[:, 0], data.train.labels, strict=True))) == 2
    assert {tuple(row) for row in data.train.inputs[:, 1:3]} == {(texts.UNKNOWN, PADDING)}


def test_tags_stay_beside_their_words(folder):
    sentence = "# text = # New York\n1\t#\tO\t-\t-\n2\tNew\tB-LOC\t-\tx\n3\tYork\tI-LOC\t-\tx\n\n"
    root = folder("ner")
    for split in ("dev", "test"):
        (root / f"en_ewt-ud-{split}.iob2").write_text(sentence * 5)
    data = texts.ner(options())
    assert (len(data.train), len(data.test)) == (8, 2)
    assert data.test.labels[0, :4].tolist() == [0, 3, 4, IGNORED]
    assert data.test.inputs[0, :4].tolist() == [[2, 2], [3, 3], [4, 3], [PADDING, PADDING]]


def test_an_entity_counts_only_with_its_kind_and_both_ends():
    def ids(*sentences):
        return np.array([[texts.TAGS.index(t) if t != "-" else IGNORED for t in tags.split()] for tags in sentences])

    true = ids("B-PER I-PER O B-LOC", "B-ORG B-ORG O -", "B-LOC I-LOC O O")
    said = ids("B-PER I-PER O B-ORG", "I-ORG B-ORG O B-PER", "B-LOC O O B-PER")
    got = scores.whole_entities(np.eye(7)[said], true)
    assert got == pytest.approx({"precision": 3 / 6, "recall": 3 / 5, "f1": 6 / 11})


@pytest.mark.parametrize("read", [*images.DATASETS.values(), texts.polarity, texts.ner])
def test_without_its_folder_a_data_set_is_generated_alike_each_time_and_says_so(read, folder, capsys):
    first, second = (read(options(train_samples=8, test_samples=4, seed=seed)) for seed in (1, 2))
    assert (len(first.train), len(first.test)) == (8, 4)
    assert np.array_equal(first.train.inputs, second.train.inputs)
    assert "GENERATED" in capsys.readouterr().out
