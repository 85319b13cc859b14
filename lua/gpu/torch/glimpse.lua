-- dpnn's nn.SpatialGlimpse reads each sample's location from the GPU, and crops one at a time.
-- This crops a batch with one gather for each depth, and reads nothing.

local gpu = require "gpu"
local handle = require "gpu.torch.handle"
local override = require "gpu.torch.override"
local torch = require "torch" ---@type any
local when_loaded = require "gpu.torch.when_loaded"

local inner = handle.inner

---A row for each sample, and the part of them within the border, in the images' shape.
---@alias gpu.torch.Padded { whole: gpu.Tensor, inside: gpu.Tensor }

---The crops of one depth, from images with a border of zeros that is half a crop wide.
---@class gpu.torch.Crops
---@field area integer the pixels that each element of a glimpse averages
---@field pitch integer between rows
---@field images gpu.torch.Padded
---@field gradients gpu.torch.Padded
---@field reach gpu.Tensor half of how far a crop can move down, and to the right
---@field offsets gpu.Tensor where the top left crop's pixels are, with those of an area together
---@field scaled gpu.Tensor the rest are buffers
---@field corners gpu.Tensor
---@field rows gpu.Tensor
---@field columns gpu.Tensor
---@field indices gpu.Tensor

---@param layer table
---@param images gpu.Tensor
---@param side integer of the square that is averaged
---@return gpu.torch.Crops
local function new_crops(layer, images, side)
  local height, width = layer.height * side, layer.width * side
  local top, left = math.floor((height - 1) / 2), math.floor((width - 1) / 2)
  local samples, channels = images:size(1), images:size(2)
  local rows, columns = images:size(3) + 2 * top, images:size(4) + 2 * left
  local function padded()
    local zeros = images.new(samples, channels, rows, columns):zero()
    local inside = zeros:narrow(3, top + 1, images:size(3)):narrow(4, left + 1, images:size(4))
    return { whole = zeros:view(samples, -1), inside = inside }
  end
  local whole = { dtype = "int64", device = images:device() }
  local real = { dtype = "float64", device = images:device() }
  local positions = gpu.range(1, channels * rows * columns, whole):view(channels, rows, columns)
  local areas =
    positions:sub(1, -1, 1, height, 1, width):unfold(2, side, side):unfold(3, side, side)
  local corners = gpu.empty({ samples, 2 }, whole)
  return {
    area = side * side,
    pitch = columns,
    images = padded(),
    gradients = padded(),
    reach = gpu.tensor({ (rows - height) / 2, (columns - width) / 2 }, real):expand(samples, 2),
    offsets = areas:contiguous():view(1, -1):expand(samples, areas:nElement()),
    scaled = gpu.empty({ samples, 2 }, real),
    corners = corners,
    rows = corners:narrow(2, 1, 1),
    columns = corners:narrow(2, 2, 1),
    indices = corners.new(),
  }
end

---@param crops gpu.torch.Crops
---@param locations gpu.Tensor from -1 to 1
---@return gpu.Tensor
local function find_pixels(crops, locations)
  local scaled = crops.scaled:copy(locations):clamp(-1, 1)
  crops.corners:copy(scaled:addcmul(crops.reach, 1, scaled, crops.reach))
  return crops.indices:add(crops.offsets, crops.pitch, crops.rows):add(crops.columns)
end

---@type table<table, { key: string, [integer]: gpu.torch.Crops }> by layer
local prepared = setmetatable({}, { __mode = "k" })

---Gives nothing for a single sample, or for a scale that needs resampling.
---@param layer table
---@param input any[]
---@return gpu.torch.Crops[]?, gpu.Tensor images, gpu.Tensor locations
local function prepare(layer, input)
  local images, locations = inner[input[1]], inner[input[2]]
  local pools = layer.depth == 1 or layer.scale == 2
  local is_batch = images
    and locations
    and images:dim() == 4
    and locations:isSize(images:size(1), 2)
  if not (is_batch and pools and layer.height % 1 + layer.width % 1 == 0) then
    return nil, images, locations
  end
  local key = table.concat(images:size(), " ")
    .. (" %s %d %d %d"):format(images:dtype(), layer.depth, layer.height, layer.width)
  local depths = prepared[layer]
  if not depths or depths.key ~= key or depths[1].reach:device() ~= images:device() then
    depths = { key = key }
    for depth = 1, layer.depth do
      depths[depth] = new_crops(layer, images, 2 ^ (depth - 1))
    end
    prepared[layer] = depths
  end
  layer.dpnn_online = false
  return depths, images, locations
end

local function forward(self, input)
  local depths, images, locations = prepare(self, input)
  local output = inner[self.output]
  if not (depths and output) then return nil end
  local samples = images:size(1)
  output:resize(samples, #depths * images:size(2), self.height, self.width)
  for depth, crops in ipairs(depths) do
    crops.images.inside:copy(images)
    local glimpses = output:view(samples, #depths, -1):select(2, depth)
    if depth == 1 then
      glimpses:gather(crops.images.whole, 2, find_pixels(crops, locations))
    else
      local pixels = crops.images.whole:gather(2, find_pixels(crops, locations))
      glimpses:unsqueeze(3):mean(pixels:view(samples, -1, crops.area), 3)
    end
  end
  return self.output
end

local function backward(self, input, gradOutput)
  local depths, images, locations = prepare(self, input)
  local by_images, by_locations = inner[self.gradInput[1]], inner[self.gradInput[2]]
  if not (depths and by_images and by_locations and inner[gradOutput]) then return nil end
  local samples = images:size(1)
  local gradients = inner[gradOutput]:contiguous():view(samples, #depths, -1)
  by_locations:resizeAs(locations):zero()
  by_images:resizeAs(images)
  for depth, crops in ipairs(depths) do
    local gradient = gradients:select(2, depth)
    if depth > 1 then
      gradient = gradient:unsqueeze(3):expand(-1, -1, crops.area):contiguous():view(samples, -1)
    end
    crops.gradients.whole:zero():scatter(2, find_pixels(crops, locations), gradient)
    if depth == 1 then
      by_images:copy(crops.gradients.inside)
    else
      by_images:add(1 / crops.area, crops.gradients.inside)
    end
  end
  return self.gradInput
end

when_loaded("dpnn", function()
  local class = torch.getmetatable "nn.SpatialGlimpse"
  override(class, "updateOutput", forward)
  override(class, "updateGradInput", backward)
end)
