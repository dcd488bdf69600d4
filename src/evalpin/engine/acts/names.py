"""What people do outside a run: name a digest, and sign a decision off."""

import re

from evalpin.encoding import storable
from evalpin.engine import git, plugins
from evalpin.engine.read.latest import run_to_decide_on
from evalpin.engine.read.view import Run, fetch_view, view
from evalpin.engine.store import MIN_ID_DIGITS, Store
from evalpin.errors import UsageError
from evalpin.policies.decisions import can_sign_off
from evalpin.records.acts import SignOff, Tag


def tag(store: Store, name: str, digest: str) -> Tag:
    """Names a stored object, for workflow files and commands. Tagging again moves the name."""
    check_name(name)
    if plugins.is_runner(runner := name.partition("@")[0]):
        raise UsageError(f"{name!r} would shadow the {runner} runner; choose another name")
    with store.cas.lease():
        target = store.fetch_object(digest)
        with store.cas.batch() as batch:
            if not batch.keep(target):
                store.fetch([target])
        store.remote.fetch_tag(name)  # so that it follows the shared name, and does not fork it
        store.ledger.act(act := Tag(name=name, target=target, actor=git.actor()))
    return act


def signoff(store: Store, run: Run | str, *, reason: str) -> Run:
    """Accepts a decision that needs review or stayed undecided. The decision itself does not change."""
    found = fetch_view(store, run_to_decide_on(store, run))
    if not found.gate or not found.log.verdict:
        raise UsageError(f"run {found.run_id[:12]} has no decision to sign off")
    if why_not := can_sign_off(found.gate):
        raise UsageError(f"run {found.run_id[:12]} cannot be signed off: {why_not}")
    digest = found.log.verdict.gate_decision
    act = SignOff(gate_decision=digest, run_id=found.run_id, actor=git.actor(), reason=checked_reason(reason))
    store.ledger.act(act)
    return view(store, found.log)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@+/-]{0,127}", name):
        raise UsageError(f"{name!r} is not a name: use up to 128 letters, digits and . _ @ + / -")
    if name == "latest" or (len(name) >= MIN_ID_DIGITS and re.fullmatch(r"[0-9a-fA-F]+", name)):
        raise UsageError(f"{name!r} could be taken for a run or a digest; choose another name")


def checked_reason(text: str) -> str:
    if not text.strip():
        raise UsageError("the reason cannot be empty")
    return storable(text)
