---@meta
-- Type annotations for gpu.capture and its graphs.

--- Recorded work. Calling it replays the work.
---@class gpu.Graph
---@field free fun(graph: gpu.Graph)
---@overload fun()

---@class gpu
---@field capture fun(fn: function, ...: any): gpu.Graph, ...: any records, and does not run
---@field compile fun(fn: function): function does what fn does, from recordings
---@field graphs fun(compiled: function): gpu.Graph[] its recordings, the latest used first
