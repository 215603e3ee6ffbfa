"""One small cluster, in each shape that Akash's tools print."""


def node(name, cores=8):
    def pair(allocatable, allocated):
        return {"allocatable": {"string": allocatable}, "allocated": {"string": allocated}}

    resources = {
        "cpu": {"quantity": pair(str(cores), "1500m")},
        "memory": {"quantity": pair("4096", "1024")},
        "gpu": {"quantity": pair("2", "1")},
        "ephemeral_storage": pair("900", "100"),
    }
    return {"name": name, "resources": resources, "capabilities": {"storage_classes": ["beta3"]}}


def counted(name):
    return {
        "name": name,
        "allocatable": {"cpu": 8000, "gpu": 2, "memory": 4096, "storage_ephemeral": 900},
        "available": {"cpu": 6500, "gpu": 1, "memory": 3072, "storage_ephemeral": 800},
    }


POOL = {
    "quantity": {"allocatable": {"string": "70"}, "allocated": {"string": "0"}},
    "info": {"class": "beta3"},
}
CLUSTER = {"nodes": [node("a"), node("b")], "storage": [POOL]}
STATUS = {
    "cluster": {"leases": {"active": 1}, "inventory": {"cluster": CLUSTER, "reservations": {}}},
    "bidEngine": {},
    "publicHostnames": ["provider.example.com"],
    "timestamp": "2024-02-16T17:20:20.054534655Z",
}
LOG_DUMP = {
    "nodes": [counted("a"), counted("b")],
    "total_allocatable": {"cpu": 16000, "memory": 8192, "storage": {"beta3": 70}},
    "total_available": {"cpu": 13000, "memory": 6144, "storage": {"beta3": 70}},
}
STATUS_PAGE = {
    "cluster": {
        "leases": 1,
        "inventory": {
            "active": [{"cpu": 1500, "gpu": 1, "memory": 1024, "storage_ephemeral": 100}],
            "available": {"nodes": LOG_DUMP["nodes"], "storage": [{"class": "beta3", "size": 70}]},
        },
    },
    "bidengine": {"orders": 0},
    "cluster_public_hostname": "provider.example.com",
    "address": "akash1example",
}
DETAIL = {"node": "b", "outOfService": {"cause": "OUT_OF_SERVICE_CAUSE_CORDONED"}}
TERMS = {"overcommit": {"cpu": 2}}
PUT = {"clusterName": "x", "cluster": CLUSTER, "details": [DETAIL], "terms": TERMS}
PAGES = [
    {
        "header": {"revision": "3"},
        "cluster": {"nodes": [node("a")], "storage": [POOL]},
        "summary": {"nodes": 2, "info": {"terms": TERMS}},
        "nextPageToken": "a",
    },
    {"header": {"revision": "3"}, "cluster": {"nodes": [node("b")]}, "details": [DETAIL]},
]
WATCH = [
    {"header": {"revision": "3"}, "reset": {}},
    {
        "header": {"revision": "3"},
        "chunk": {
            "cluster": {"nodes": [node("a", 2), node("gone")], "storage": [POOL]},
            "info": {"terms": TERMS},
            "last": True,
        },
    },
    {
        "header": {"revision": "4"},
        "delta": {
            "baseRevision": "3",
            "nodes": CLUSTER["nodes"],
            "details": [DETAIL],
            "removedNodes": ["gone"],
        },
    },
    {"header": {"revision": "4"}, "heartbeat": {}},
]
