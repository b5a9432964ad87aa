"""Carries a pool's calls and answers between hosts. NATS holds nothing that the hosts could not put there again.

| In NATS                                   | Holds                                                    |
|-------------------------------------------|----------------------------------------------------------|
| the work queue `heartbeat.work.POOL.HOST` | offers: each says that this host has a message that waits |
| `heartbeat.call.POOL.HOST.FROM`           | a crew's call to a desk, and its answer                  |
| `heartbeat.poke.POOL.HOST.FROM`           | a desk's request for a call                              |
| the bucket `heartbeat`                    | each host's beat, which renews its lease; threads' seats |
| the object store `heartbeat`              | a call or answer that is too large for one message       |
"""
