-- Tensors that overlap are copied together, so that their copies overlap in the same way.
local gpu = require "gpu"
local internal = require("gpu.native").internal

local layout, view_like = internal.layout, internal.viewLike

local spans = {}

--- A range of one storage's bytes.
---@class gpu.Span
---@field [integer] integer the positions in a list of the tensors that lie in it, in order
---@field storage integer
---@field first integer
---@field last integer
---@field options? table for gpu.empty, to make its copies
---@field is_substitutable? boolean a replay can use other memory in place of this

local function precedes(a, b)
  if a.storage ~= b.storage then return a.storage < b.storage end
  return a.first < b.first or a.first == b.first and a[1] < b[1]
end

---@param tensors gpu.Tensor[]
---@return gpu.Span[] # in the order of their first tensors
function spans.of(tensors)
  local singles, joined, open = {}, {}, nil
  for i, tensor in ipairs(tensors) do
    local _, _, storage, first, last = layout(tensor)
    singles[i] = { i, storage = storage, first = first, last = last }
  end
  table.sort(singles, precedes)
  for _, span in ipairs(singles) do
    if open and open.storage == span.storage and span.first < open.last then
      open[#open + 1], open.last = span[1], math.max(open.last, span.last)
      open.first = open.first - open.first % tensors[span[1]]:elementSize()
    else
      joined[#joined + 1], open = span, span
    end
  end
  for _, span in ipairs(joined) do
    table.sort(span)
  end
  table.sort(joined, function(a, b) return a[1] < b[1] end)
  return joined
end

--- Where a tensor starts in its storage, in bytes.
---@param tensor gpu.Tensor
---@return integer
function spans.start(tensor) return (select(4, layout(tensor))) end

--- Lays out a span's tensors in new memory.
---@param span gpu.Span
---@param tensors gpu.Tensor[]
---@param options table for gpu.empty, with the dtype uint8
---@param copies gpu.Tensor[] receives the new tensors, at the same positions
function spans.allocate(span, tensors, options, copies)
  local bytes = gpu.empty(span.last - span.first, options)
  for _, i in ipairs(span) do
    copies[i] = view_like(tensors[i], bytes, spans.start(tensors[i]) - span.first)
  end
end

--- Marks the spans that a replay can do without.
---@param list gpu.Span[]
---@param tensors gpu.Tensor[] as the graph knows them
---@param graph gpu.Graph
---@return integer bytes, integer count
function spans.mark_substitutable(list, tensors, graph)
  local total, count = 0, 0
  for _, span in ipairs(list) do
    local can, bytes = internal.canSubstitute(graph, tensors[span[1]])
    span.is_substitutable = can and bytes == span.last - span.first
    if span.is_substitutable then
      total, count = total + bytes, count + 1
    end
  end
  return total, count
end

return spans
