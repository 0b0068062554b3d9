"""Looks at a node's folder and accounts for `doctor`. Either may hang, so this runs in a process of its own."""

import os
from functools import partial

from orchestrator.host.time_limits import LimitedCall
from orchestrator.host.users import NoAccount, account_named
from orchestrator.model.protocol.inspections import NODE_TIMEOUT, NodeFacts
from orchestrator.model.protocol.messages import Inspect

_NO_ANSWER = f"gave no answer within {NODE_TIMEOUT:g}s"


def find_facts(order: Inspect) -> NodeFacts:
    folder = LimitedCall(partial(_look_at_folder, order.folder, order.files), NODE_TIMEOUT)
    lookups = {name: LimitedCall(partial(account_named, name), NODE_TIMEOUT) for name in order.accounts}
    account_faults = {}
    for name, lookup in lookups.items():
        try:
            lookup.result()
        except NoAccount as error:
            account_faults[name] = str(error)
        except TimeoutError:
            account_faults[name] = f"the directory of accounts {_NO_ANSWER} about {name}"
    try:
        return NodeFacts(folder_fault=folder.result(), account_faults=account_faults)
    except TimeoutError:
        return NodeFacts(folder_fault=f"its file system {_NO_ANSWER}", account_faults=account_faults)
    except PermissionError:  # a task's owner may have rights that the runner lacks, as under NFS's root_squash
        return NodeFacts(folder_doubt="its runner may not enter it", account_faults=account_faults)
    except OSError as error:
        return NodeFacts(folder_fault=error.strerror or str(error), account_faults=account_faults)


def _look_at_folder(folder: str | None, files: list[str]) -> str:
    """Says why the folder is not the one that holds these files, or returns an empty string. Raises OSError."""
    if folder is None:
        return ""
    os.lstat(os.path.join(folder, "."))
    for path in files:
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        return ""
    return "the folder there does not hold the manifests, so it may not be mounted" if files else ""
