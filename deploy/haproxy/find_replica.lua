-- Tells which replicas are in service, by the names that they give themselves in handles and headers.

local HEALTH_PORT = 9464
local TIMEOUT_SECONDS = 2
local MOST_TRIES = 30
local PAUSE_MS = 100
local EPOCH_SECONDS = 60

-- Two proxies, or one before and after a restart, never have the same epoch.
local STARTED = core.now()

local function is_up(server)
  return server:get_stats().status:match("^UP") ~= nil
end

-- The replicas that are in service, each with its slot, its host and HAProxy's server.
local function replicas_in_service()
  local replicas = {}
  for slot, server in pairs(core.backends.by_route.servers) do
    -- A slot that DNS has not filled has no address.
    local host = (server:get_addr() or ""):match("^%[?(.-)%]?:%d+$")
    if host and is_up(server) then
      table.insert(replicas, { slot = slot, host = host, server = server })
    end
  end
  return replicas
end

-- The name that the replica gives itself, or nil if it does not answer.
local function name_of(replica)
  local socket = core.tcp()
  socket:settimeout(TIMEOUT_SECONDS)
  local reply = socket:connect(replica.host, HEALTH_PORT)
    and socket:send("GET /healthz HTTP/1.0\r\n\r\n")
    and socket:receive("*a")
  socket:close()
  return reply and reply:lower():match("\nopkiln%-replica: *(%x+)")
end

-- Waits until the replica answers or is taken out of service. If a put passed over a replica that
-- had only paused, that one would keep the old graph, and the epoch would not show it.
local function wait_for_name_of(replica)
  for _ = 1, MOST_TRIES do
    local name = name_of(replica)
    if name or not is_up(replica.server) then
      return name
    end
    core.msleep(PAUSE_MS)
  end
end

-- Finds the replica that a call names, when this proxy has not yet seen a response from it: after
-- a restart, or when the handle was made through another proxy.
core.register_action("find_replica", { "http-req" }, function(txn)
  local wanted = txn.f:req_hdr("opkiln-replica")
  for _, replica in ipairs(replicas_in_service()) do
    if wanted and name_of(replica) == wanted then
      txn:set_var("txn.slot", replica.slot)
      txn:set_var("txn.host", replica.host)
      return
    end
  end
end)

core.register_action("list_replicas", { "http-req" }, function(txn)
  local names = {}
  for _, replica in ipairs(replicas_in_service()) do
    names[#names + 1] = wait_for_name_of(replica)
  end
  table.sort(names)
  txn:set_var("txn.replicas", table.concat(names, ","))
end)

-- A text that changes whenever a replica leaves or rejoins. It also changes once a minute, since
-- another proxy may have lost a replica that this one has not.
core.register_fetches("epoch", function()
  local parts = { STARTED.sec .. "." .. STARTED.usec .. "+" .. core.now().sec // EPOCH_SECONDS }
  for _, replica in ipairs(replicas_in_service()) do
    local outages = replica.server:get_stats().chkdown
    table.insert(parts, replica.slot .. "=" .. replica.host .. "/" .. outages)
  end
  table.sort(parts)
  return table.concat(parts, ",")
end)
