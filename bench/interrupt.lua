-- How long Ctrl-C takes to raise its error, with a long queue of work on the GPU.
local endless = require "spec.support.endless"
local ffi = require "ffi"
local measure = require "bench.measure"

ffi.cdef "int getpid(void); int kill(int pid, int signal); int usleep(unsigned microseconds);"
local SIGINT = 2

local names = {}
for name in pairs(endless.waits) do
  names[#names + 1] = name
end
table.sort(names)

if arg[1] then
  local gpu = require "gpu"
  print(ffi.C.getpid())
  return endless.waits[names[tonumber(arg[1])]](gpu, endless.products(gpu))
end

print "| Ctrl-C during | Seconds until the error |"
print "| --- | --- |"
for number, name in ipairs(names) do
  local child = assert(io.popen(("exec luajit bench/interrupt.lua %d 2>&1"):format(number)))
  local pid, line = child:read "*l", child:read "*l"
  assert(line == "ready", line or pid)
  ffi.C.usleep(1e5)
  local start = measure.clock()
  ffi.C.kill(tonumber(pid), SIGINT)
  local output, seconds = child:read "*l", measure.clock() - start
  ffi.C.kill(tonumber(pid), SIGINT) -- cuBLAS would wait for the queue at exit
  child:close()
  assert(output:find "interrupted!", output)
  print(("| %s | %.2f |"):format(name, seconds))
end
