"""Where things lie inside the state folder."""

CONTROLLER_LOCK = "controller.lock"
CONTROLLER_SOCKET = "controller.sock"
CLUSTER = "cluster"
CLUSTER_ID = f"{CLUSTER}/id"
AUTHORITY = f"{CLUSTER}/authority.pem"
INVITATIONS = f"{CLUSTER}/invitations.json"
HTTPS_KEY = f"{CLUSTER}/https.key"  # of `serve --tls`, with its certificate, so that one rename makes both
HTTPS_CERTIFICATE = f"{CLUSTER}/https.crt"  # a copy without the key, to hand to clients
DEPLOYERS = f"{CLUSTER}/deployers"
FETCHED_LOGS = "fetched-logs"
FETCHED_NODE = "[a-z0-9][a-z0-9._-]{0,254}"  # the pattern of the names in a job's folder there
FETCHED_MARK = "fetched-below"  # in each node's folder there
TOKEN_KEY = "tokens.key"
TOKENS = "tokens"
TOKEN_FILE = "[0-9a-f]{64}"  # the pattern of the names in that folder
EPOCH = "epoch"
RESTORING = "restoring"
RESTORING_DATABASE = "restoring.db"  # it is there for as long as a restore has not finished
MANUAL_BACKUP = "manual-backup.json"
AUTOMATIC_BACKUPS = "automatic-backups.json"
SNAPSHOT_PREFIX = "backup-snapshot-"
READ_CACHE = "manifests.cache"
READ_CACHE_DRAFT = "manifests.new"
FILTERS = "filters"
RUNNERS = "runners"
# In each runner's folder:
RUNNER_LOCK = "runner.lock"
RUNNER_SOCKET = "runner.sock"
RUNNER_LOG = "runner.log"
LOGS = "logs"
LOG_FILE = r"[0-9]{1,20}\.std(?:out|err)"  # the pattern of a log's name
ATTEMPTS_IN_A_FOLDER = 1000
# Beside the logs. A backup takes files in the order of their names, and must have all that its index lists.
PACK_INDEX = "pack.index"
PACKED_LOGS = "pack.logs"
LOG_OR_PACK = rf"(?:{LOG_FILE}|pack\.(?:index|logs))"
# In each deployer's folder:
DEPLOYER_LOCK = "deployer.lock"
DEPLOYER_SOCKET = "deployer.sock"
# A node that has joined from another machine has a folder like this one, with no database, and with:
MACHINE_ID = "machine-id"
CONTROLLER_EPOCH = "controller-epoch"
RELAY_LOCK = "relay.lock"


def node_folder(cluster: str, node: str) -> str:
    return f"nodes/{node.lower()}-{cluster}"


def runner_folder(node: str) -> str:
    return f"{RUNNERS}/{node.lower()}"


def log_folder(job_id: int) -> str:
    return f"{LOGS}/{job_id}"


def log_file(job_id: int, attempt_id: int, stream: str) -> str:
    """Returns the path of an attempt's log. An empty log has no file, and a short one may be in its folder's pack."""
    return f"{LOGS}/{job_id}/{attempt_id // ATTEMPTS_IN_A_FOLDER}/{attempt_id}.{stream}"


def digests_file(uid: int | None) -> str:
    """Returns the name, in a runner's folder, of an account's table of digests. None is the runner's own account."""
    return "digests" if uid is None else f"digests-{uid}"
