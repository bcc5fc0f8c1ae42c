-- Sends a file's requests in rotation until a time or a count is reached, then waits for the answers that are due.
-- Arguments: the file (requests separated by NUL), seconds, most requests, fewest bytes in a right answer.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, nanoseconds; } timespec; int clock_gettime(int clock, timespec *time);")
local MONOTONIC = ffi.os == "OSX" and 6 or 1
local time = ffi.new("timespec")

local function now()
  ffi.C.clock_gettime(MONOTONIC, time)
  return tonumber(time.seconds) + tonumber(time.nanoseconds) / 1e9
end

local requests, seconds, most, fewest_bytes = {}, nil, nil, nil
local worker, inspected, started
-- Global, because done() runs in another interpreter and can reach only globals.
sent, answered, non_2xx, too_short, elapsed = 0, 0, 0, 0, 0
rate_at_cutoff = nil

function setup(thread)
  worker = thread
  -- wrk starts its thread before it handles SIGINT, and a short turn can finish in between.
  ffi.cdef("void *signal(int number, void *handler);")
  local SIGINT, IGNORE = 2, ffi.cast("void *", 1)
  ffi.C.signal(SIGINT, IGNORE)
end

function init(args)
  for text in assert(io.open(args[1], "rb")):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = text
  end
  seconds, most, fewest_bytes = tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
end

local function is_over()
  return sent >= most or elapsed >= seconds or non_2xx + too_short > 0
end

function request()
  if not inspected then -- wrk parses the first request and does not send it.
    inspected = true
    return requests[1]
  end
  if is_over() then
    return "" -- Leaves the connection idle.
  end
  started = started or now()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end

function response(status, _, body)
  answered, elapsed = answered + 1, now() - started
  if status < 200 or status > 299 then
    non_2xx = non_2xx + 1
  elseif #(body or "") < fewest_bytes then
    too_short = too_short + 1
  end
  if not is_over() then
    return
  end
  rate_at_cutoff = rate_at_cutoff or answered / elapsed
  if answered == sent then
    wrk.thread:stop()
    io.stderr:write("finished\n") -- wrk itself sleeps on until it is interrupted.
  end
end

function done(_, latency)
  local line = '{"sent":%d,"answered":%d,"non_2xx":%d,"too_short":%d,"seconds":%f,'
    .. '"rate_at_cutoff":%f,"p50_ms":%f,"p99_ms":%f}'
  print(line:format(
    worker:get("sent"), worker:get("answered"), worker:get("non_2xx"), worker:get("too_short"),
    worker:get("elapsed"), worker:get("rate_at_cutoff") or 0,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000
  ))
end
