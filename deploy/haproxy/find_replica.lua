-- Asks the replicas for the names that they give themselves in handles and headers.

local HEALTH_PORT = 9464
local TIMEOUT_SECONDS = 2

-- The name that the replica on `host` gives itself, or nil.
local function name_of(host)
  local socket = core.tcp()
  socket:settimeout(TIMEOUT_SECONDS)
  local reply = socket:connect(host, HEALTH_PORT)
    and socket:send("GET /healthz HTTP/1.0\r\n\r\n")
    and socket:receive("*a")
  socket:close()
  return reply and reply:lower():match("\nopkiln%-replica: *(%x+)")
end

-- Calls `visit` with the name, the slot and the address of each replica that is in service, until
-- it returns true.
local function visit_replicas(visit)
  for slot, server in pairs(core.backends.by_route.servers) do
    -- A slot that DNS has not filled has no address.
    local host = (server:get_addr() or ""):match("^%[?(.-)%]?:%d+$")
    local name = host and server:get_stats().status:match("^UP") and name_of(host)
    if name and visit(name, slot, host) then
      return
    end
  end
end

-- Finds the replica that a call names, when this proxy has not yet seen a response from it: after
-- a restart, or when the handle was made through another proxy.
core.register_action("find_replica", { "http-req" }, function(txn)
  local wanted = txn.f:req_hdr("opkiln-replica")
  visit_replicas(function(name, slot, host)
    if name == wanted then
      txn:set_var("txn.slot", slot)
      txn:set_var("txn.host", host)
      return true
    end
  end)
end)

core.register_action("list_replicas", { "http-req" }, function(txn)
  local names = {}
  visit_replicas(function(name)
    table.insert(names, name)
  end)
  table.sort(names)
  txn:set_var("txn.replicas", table.concat(names, ","))
end)
