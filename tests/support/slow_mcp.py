"""An MCP server whose one tool, `wait`, takes five seconds. Its argument is how many seconds it takes to start."""

import json
import sys
import time

time.sleep(float(sys.argv[1]) if sys.argv[1:] else 0)
for request in map(json.loads, sys.stdin):
    result = {}
    if request["method"] == "initialize":
        version, about = request["params"]["protocolVersion"], {"name": "slow", "version": "1"}
        result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": about}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": "wait", "inputSchema": {"type": "object"}}]}
    elif request["method"] == "tools/call":
        time.sleep(5)
        result = {"content": [{"type": "text", "text": "it has waited"}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
