import asyncio
import json
import os

import pytest
import yaml

from rackfit._errors import InvalidRequestError
from rackfit_server.formats.cut_short import looks_cut_short, outline
from rackfit_server.sources.files import FileSource
from tests.sources.feeds import eventually, running
from tests.sources.samples import CLUSTER, node


def named(*names):
    return json.dumps({"nodes": [node(name) for name in names]})


def in_yaml(document):
    return yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False)


def following(path):
    return running(FileSource(path, poll_seconds=0.02))


async def holds(feed, *names):
    await eventually(lambda: tuple(feed.nodes) == names and not feed.error)


async def test_edits_and_renames_are_followed(tmp_path):
    path = tmp_path / "inventory.json"
    path.write_text(named("a"))
    async with following(path) as feed:
        await holds(feed, "a")
        before = path.stat()
        path.write_text(named("b"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        await holds(feed, "b")
        (tmp_path / "new").write_text(named("c"))
        (tmp_path / "new").replace(path)
        await holds(feed, "c")
        await asyncio.sleep(0.2)
        assert len(feed.inventories) == 3


async def test_a_config_map_swap_is_followed(tmp_path):
    def publish(name):
        (tmp_path / name).mkdir()
        (tmp_path / name / "inventory").write_text(named(name))
        (tmp_path / "..data_tmp").symlink_to(name)
        (tmp_path / "..data_tmp").replace(tmp_path / "..data")

    publish("a")
    (tmp_path / "inventory").symlink_to("..data/inventory")
    async with following(tmp_path / "inventory") as feed:
        await holds(feed, "a")
        publish("b")
        await holds(feed, "b")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_text(""), "holds no inventory"),
        (lambda path: path.write_text(named("x")[:-20]), "cut short"),
        (lambda path: path.write_text(named("x") + named("y")[:-20]), "cut short"),
        (lambda path: path.write_text('{"ndoes": []}'), "did you mean 'nodes'?"),
        (lambda path: path.write_text("nodes:\n"), "looks half written"),
        (lambda path: path.write_text(in_yaml(CLUSTER).split("storage:\n-")[0]), "half written"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
async def test_a_bad_file_keeps_the_last_good_state(tmp_path, damage, message):
    path = tmp_path / "inventory"
    path.write_text(in_yaml(CLUSTER))
    async with following(path) as feed:
        await holds(feed, "a", "b")
        damage(path)
        await eventually(lambda: message in feed.error)
        assert str(path) in feed.error
        assert (len(feed.inventories), feed.losses) == (1, [])
        path.write_text(in_yaml(CLUSTER))
        await holds(feed, "a", "b")


async def test_a_file_that_comes_late(tmp_path):
    source = FileSource(tmp_path / "late", poll_seconds=0.02)
    with pytest.raises(InvalidRequestError, match="No such file"):
        source.load()
    async with running(source) as feed:
        await eventually(lambda: feed.refusals)
        (tmp_path / "late").write_text(named("a"))
        await holds(feed, "a")


async def test_a_pipe_is_read_once():
    reading, writing = os.pipe()
    os.write(writing, named("a").encode())
    os.close(writing)
    source = FileSource(f"/dev/fd/{reading}", poll_seconds=0.02)
    source.load()
    async with running(source) as feed:
        await asyncio.sleep(0.2)
        assert (list(feed.nodes), feed.refusals) == (["a"], [])
    os.close(reading)


def test_yaml_cut_anywhere_but_between_nodes_is_noticed():
    old = outline(in_yaml({"nodes": [node("a"), node("b")]}))
    new = in_yaml({"nodes": [node("a", 64), node("b", 64)]})
    passed = [n for n in range(1, len(new) + 1) if not looks_cut_short(outline(new[:n]), old)]
    assert passed == [new.index("- name: b"), len(new)]


def test_an_end_mark_leaves_no_doubt():
    whole = in_yaml({"nodes": [node("a"), node("b")]})
    first_node = whole[: whole.index("- name: b")]
    assert looks_cut_short(outline(first_node), outline(whole + "...\n"))
    assert not looks_cut_short(outline("nodes:\n...\n"), outline(whole))
