---@meta
-- Type annotations for recording and compiling.

--- Recorded work. Calling it replays the work.
---@class gpu.Graph
---@field free fun(graph: gpu.Graph) releases its memory now
---@field info fun(graph: gpu.Graph): gpu.GraphInfo what the recording became
---@overload fun()

---@class gpu.GraphInfo
---@field where string the device
---@field operations integer as recorded
---@field launches integer
---@field fused integer operations that share a step with others
---@field fusions integer those steps
---@field dropped integer operations whose results nobody can see
---@field bytes integer held for temporaries
---@field resultBytes integer of the tensors that were made while recording, and outlived it
---@field steps gpu.GraphStep[] in the order of their launches
---@field unfusedBecause? string why elementwise work could not be compiled

---@class gpu.GraphStep
---@field name string such as "mul+add+relu"
---@field kernel? string of a product
---@field branch integer 1 for the main one

---@class gpu
--- Records fn's work without running it; calling the graph replays it.
---@field capture fun(fn: function, ...: any): gpu.Graph, ...: any
--- Makes a function that does what fn does, faster: the first call records its work, and later ones
--- replay that and run none of its Lua.
---@field compile fun(fn: function): function
---@field graphs fun(compiled: function): gpu.Graph[] its recordings, the latest used first
