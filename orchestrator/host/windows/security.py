"""Accounts, and the ACLs that keep a node's keys, spool and logs from the machine's other users."""

import errno
from functools import cache
from pathlib import Path
from typing import Any

import win32api
import win32file
import win32security

from orchestrator.host.windows.errors import as_os_errors

Sid = str  # in its text form

SYSTEM: Sid = "S-1-5-18"
ADMINISTRATORS: Sid = "S-1-5-32-544"
_ORDINARY_USERS: tuple[Sid, ...] = ("S-1-1-0", "S-1-5-4", "S-1-5-11", "S-1-5-32-545")


@cache
@as_os_errors()
def own_sid() -> Sid:
    token = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_QUERY)
    sid, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
    return win32security.ConvertSidToStringSid(sid)


@as_os_errors()
def sid_of(account: str) -> Sid:
    sid, _, _ = win32security.LookupAccountName(None, account.removeprefix(".\\"))
    return win32security.ConvertSidToStringSid(sid)


def name_of(sid: Sid) -> str:
    """Returns an account's name with its domain or, if the domain does not answer, its SID."""
    try:
        with as_os_errors():
            name, domain, _ = win32security.LookupAccountSid(None, win32security.ConvertStringSidToSid(sid))
    except OSError:
        return sid
    return f"{domain}\\{name}" if domain else name


@as_os_errors()
def is_administrator() -> bool:
    return bool(win32security.CheckTokenMembership(None, win32security.ConvertStringSidToSid(ADMINISTRATORS)))  # type: ignore[arg-type]


def attributes(sddl: str) -> Any:
    """Returns the security attributes for a new object, from a descriptor in the language SDDL."""
    made = win32security.SECURITY_ATTRIBUTES()
    made.bInheritHandle = False
    made.SECURITY_DESCRIPTOR = win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(sddl, 1)
    return made


def private(sid: Sid) -> Any:
    """Returns security attributes that admit only this account, the system and administrators, and inherit nothing."""
    return attributes("D:P" + "".join(f"(A;OICI;FA;;;{one})" for one in dict.fromkeys([sid, SYSTEM, ADMINISTRATORS])))


def make_private_folder(path: Path, sid: Sid) -> None:
    """Makes a folder that is private to an account, or makes an existing one so. Raises OSError."""
    with as_os_errors(path):
        if not path.exists():
            win32file.CreateDirectory(str(path), private(sid))
            return
        kind = win32security.SE_FILE_OBJECT
        found = win32security.GetNamedSecurityInfo(str(path), kind, win32security.OWNER_SECURITY_INFORMATION)
        owner = win32security.ConvertSidToStringSid(found.GetSecurityDescriptorOwner())
        if owner not in (sid, own_sid(), SYSTEM, ADMINISTRATORS):  # an owner can always change the ACL back
            raise PermissionError(errno.EPERM, f"belongs to {name_of(owner)}, so it cannot hold keys", str(path))
    make_private(path, sid)


def make_private(path: Path, sid: Sid) -> None:
    """Gives a file or a folder, and all that inherits from it, an ACL that is private to an account."""
    what = win32security.DACL_SECURITY_INFORMATION | win32security.PROTECTED_DACL_SECURITY_INFORMATION
    with as_os_errors(path):
        descriptor = private(sid).SECURITY_DESCRIPTOR
        acl = descriptor.GetSecurityDescriptorDacl()
        win32security.SetNamedSecurityInfo(str(path), win32security.SE_FILE_OBJECT, what, None, None, acl, None)


def can_ordinary_users_read(file: Path) -> bool:
    """Tries to open a file with only the rights that every user who is logged on has."""
    with as_os_errors(file):
        own = win32security.OpenProcessToken(win32api.GetCurrentProcess(), win32security.TOKEN_ALL_ACCESS)
        groups: Any = [(win32security.ConvertStringSidToSid(sid), 0) for sid in _ORDINARY_USERS]
        restricted = win32security.CreateRestrictedToken(own, 0, (), (), groups)
        win32security.ImpersonateLoggedOnUser(restricted)
    try:
        file.open("rb").close()
    except PermissionError:
        return False
    finally:
        win32security.RevertToSelf()
    return True
