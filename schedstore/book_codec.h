// A book as bytes, for embedding in a recording. docs/formats.md gives the layout.
#pragma once

#include <string>
#include <string_view>

#include "schedstore/format/book.h"

namespace samerun {

std::string EncodeBook(const Book& book);

// Throws UserError unless `bytes` is a whole book within the limits of the format.
Book DecodeBook(std::string_view bytes);

// The same for a book's plan and its hazards, which only a store holds.
std::string EncodeLanePlan(const LanePlan& plan);
LanePlan DecodeLanePlan(std::string_view bytes);
std::string EncodeHazard(const Hazard& hazard);
Hazard DecodeHazard(std::string_view bytes);

}  // namespace samerun
