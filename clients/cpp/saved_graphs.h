// The SaveGraph and LoadGraph RPCs.
#pragma once

#include <string>

#include "clients/cpp/channel.h"
#include "opkiln/v1/kiln.pb.h"

namespace opkiln::inline client {

absl::Status ReceiveSavedGraph(Channel& channel, const Route& route, const std::string& name,
                               Client::WritePiece write);

// `first` is the first message, with every field but the data.
absl::StatusOr<v1::PutGraphResponse> SendSavedGraph(Channel& channel, const Route& route,
                                                    v1::LoadGraphRequest first,
                                                    Client::ReadPiece read);

}  // namespace opkiln::inline client
