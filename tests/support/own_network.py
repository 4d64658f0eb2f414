from tests.support.common import need
from tests.support.scenarios.own_network import recoveries


def faults_survived(kind, directory):
    need(tools=["ip", "unshare", "ethtool"], modules=["torch"], root=True)
    return list(recoveries(kind, directory, 0))
