--- A tensor's sizes as a header spells them. One of no dimensions is empty, so it gets the size 0:
--- to other readers, no sizes mean one element.
---@param tensor gpu.Tensor
---@return string[]
return function(tensor)
  local texts = { "0" }
  for d = 1, tensor:dim() do
    texts[d] = ("%.0f"):format(tensor:size(d))
  end
  return texts
end
