"""Members that die or go silent, a full etcd, and one that asks for credentials."""

import asyncio
import subprocess
from contextlib import suppress

import pytest

from rackfit_common.errors import LimitError, UnavailableError
from rackfit_server.store.etcd import store as etcd_store
from rackfit_server.store.settings import EtcdSettings
from tests.support.certificates import issue
from tests.support.etcd import running_etcd
from tests.support.outside import program
from tests.support.seeds import only_in_ci
from tests.support.stores import eventually, noise

pytestmark = only_in_ci


async def write_when_able(owner, values):
    for _ in range(200):
        with suppress(UnavailableError):
            return await owner.write("c", values)
        await asyncio.sleep(0.1)
    raise AssertionError(f"writes never came back: {owner.store.error}")


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_replica_fails_over_to_the_next_member(trio, opened, fault):
    url = trio.url()
    writer, follower = await opened(url), await opened(url)
    await writer.write("c", {"before": b""})
    getattr(trio.members[0], fault)()
    await write_when_able(writer, {"after": b""})
    await eventually(lambda: follower.clusters == {"c": {"before": b"", "after": b""}})
    assert (await opened(url)).clusters == follower.clusters


async def test_a_member_with_no_leader_takes_no_writes_until_it_has_one(trio, opened):
    owner = await opened(trio.url(members=trio.members[:1]))
    await write_when_able(owner, {"before": b""})
    for member in trio.members[1:]:
        member.kill()
    await eventually(lambda: owner.store.error)
    for values in ({"refused": b""}, {}):
        # It is refused without a wait: the coroutine ends at its first step.
        with pytest.raises(UnavailableError, match="etcd"):
            owner.write("c", values).send(None)
    trio.heal()
    await write_when_able(owner, {"after": b""})
    assert owner.clusters == {"c": {"before": b"", "after": b""}}


async def test_opening_gives_up_and_names_the_endpoint(trio, opened, monkeypatch):
    monkeypatch.setattr(etcd_store, "OPEN_SECONDS", 1)
    trio.members[0].kill()
    with pytest.raises(UnavailableError, match=trio.members[0].address):
        await opened(trio.url(members=trio.members[:1]))


async def test_a_full_etcd_fails_the_write_and_loses_nothing(opened):
    with running_etcd(1, f"--quota-backend-bytes={2**21}") as etcd:
        url = etcd.url()
        owner = await opened(url)
        await owner.write("c", {"kept": b""})

        async def fill():
            for n in range(100):
                await owner.write("c", {"large": noise(2**20, n)})

        with pytest.raises(LimitError, match="compact and defragment"):
            await fill()
        await owner.catch_up("c")
        assert "kept" in owner.clusters["c"]
        assert (await opened(url)).clusters == owner.clusters


def require_logins(etcd):
    etcd.ctl("user", "add", "root:root-password")
    etcd.ctl("user", "grant-role", "root", "root")
    etcd.ctl("role", "add", "rackfit")
    etcd.ctl("role", "grant-permission", "rackfit", "--prefix", "readwrite", "/ours/")
    etcd.ctl("user", "add", "rackfit:hunter2")
    etcd.ctl("user", "grant-role", "rackfit", "rackfit")
    etcd.ctl("auth", "enable")
    etcd.ctl_flags.append("--user=root:root-password")


async def test_a_signed_token_is_renewed_after_a_change_of_roles(opened, monkeypatch, tmp_path):
    key, public = tmp_path / "key", tmp_path / "public"
    for args in (["genrsa", "-out", key], ["rsa", "-in", key, "-pubout", "-out", public]):
        subprocess.run([program("openssl"), *args], check=True, capture_output=True)  # noqa: ASYNC221
    tokens = f"--auth-token=jwt,pub-key={public},priv-key={key},sign-method=RS256"
    monkeypatch.setenv("RACKFIT_ETCD_USER", "rackfit")
    monkeypatch.setenv("RACKFIT_ETCD_PASSWORD", "hunter2")
    with running_etcd(1, "--bcrypt-cost=4", tokens) as etcd:
        require_logins(etcd)
        owner = await opened(etcd.url("ours"))
        for role in ("one", "two"):
            etcd.ctl("role", "add", role)
            await owner.write("c", {role: b""})
        assert owner.clusters == {"c": {"one": b"", "two": b""}}


async def test_a_login_is_checked_and_renewed(opened, monkeypatch):
    with running_etcd(1, "--bcrypt-cost=4") as etcd:
        require_logins(etcd)
        with pytest.raises(UnavailableError, match="refuses this server's login"):
            await opened(etcd.url("ours"))
        monkeypatch.setenv("RACKFIT_ETCD_USER", "rackfit")
        monkeypatch.setenv("RACKFIT_ETCD_PASSWORD", "mistyped")
        with pytest.raises(UnavailableError, match="authentication failed"):
            await opened(etcd.url("ours"))
        monkeypatch.setenv("RACKFIT_ETCD_PASSWORD", "hunter2")
        with pytest.raises(UnavailableError, match="permission denied"):
            await opened(etcd.url("theirs"))
        writer, follower = await opened(etcd.url("ours")), await opened(etcd.url("ours"))
        # Setting a password ends the user's tokens.
        etcd.ctl("user", "passwd", "rackfit", "--interactive=false", typed=b"hunter2\n")
        await writer.write("c", {"large": noise(2**17)})
        await eventually(lambda: follower.clusters == writer.clusters)


async def test_mutual_tls(opened, tmp_path, monkeypatch):
    cert, key = issue(tmp_path, "etcd", "IP:127.0.0.1")
    flags = [
        "--cert-file",
        cert,
        "--key-file",
        key,
        "--trusted-ca-file",
        cert,
        "--client-cert-auth",
    ]
    with running_etcd(
        1, *flags, ctl_flags=["--cacert", cert, "--cert", cert, "--key", key]
    ) as etcd:
        url, settings = etcd.url(), EtcdSettings(ca_file=cert, cert_file=cert, key_file=key)
        await (await opened(url, etcd=settings)).write("c", {"k": b""})
        assert (await opened(url, etcd=settings)).clusters == {"c": {"k": b""}}
        monkeypatch.setattr(etcd_store, "OPEN_SECONDS", 0.5)
        for lacking in (EtcdSettings(ca_file=cert), EtcdSettings(cert_file=cert, key_file=key)):
            with pytest.raises(UnavailableError):
                await opened(url, etcd=lacking)
