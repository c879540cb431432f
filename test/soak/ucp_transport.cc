#include "support/observe.h"
#include "support/pattern.h"
#include "support/ucp_session.h"
#include "transport.h"

#include <cstdlib>
#include <cstring>

namespace zipc::soak {
namespace {

class UcpChannel : public Endpoint {
public:
    UcpChannel(const test::UcpSession& session, std::function<void()> on_loss)
        : session_(session), on_loss_(std::move(on_loss))
    {
    }
    ~UcpChannel() override
    {
        if (ep_ != nullptr) {
            ucp_request_param_t params{};
            params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = UCP_EP_CLOSE_FLAG_FORCE;
            static_cast<void>(session_.finish(ucp_ep_close_nbx(ep_, &params)));
        }
    }

    bool connect(const Blob& address)
    {
        ucp_ep_params_t params{};
        params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        params.address = reinterpret_cast<const ucp_address_t*>(address.data());
        params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = {
            [](void* self, ucp_ep_h, ucs_status_t) { static_cast<UcpChannel*>(self)->on_loss_(); },
            this};
        return ucp_ep_create(session_.worker, &params, &ep_) == UCS_OK;
    }

    bool unpack(Memory window, const Offer& offer) override
    {
        ucp_rkey_h key = nullptr;
        if (ucp_ep_rkey_unpack(ep_, offer.key.data(), &key) != UCS_OK) {
            return false;
        }
        remotes_[raw(window)].key.reset(key);
        remotes_[raw(window)].address = offer.address;
        return true;
    }

    void post(Operation& operation) override
    {
        ucp_request_param_t params{};
        params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
        params.user_data = &operation;
        params.cb.send = [](void* request, ucs_status_t status, void* ended) {
            static_cast<Operation*>(ended)->end(status);
            ucp_request_free(request);
        };
        if (ucs_status_ptr_t request = start(operation, params); !UCS_PTR_IS_PTR(request)) {
            operation.end(UCS_PTR_STATUS(request));
        }
    }

private:
    struct Remote {
        struct Destroy {
            void operator()(ucp_rkey_h key) const { ucp_rkey_destroy(key); }
        };
        std::unique_ptr<ucp_rkey, Destroy> key;
        std::uint64_t address = 0;
    };

    ucs_status_ptr_t start(Operation& operation, ucp_request_param_t& params)
    {
        const Bytes local = operation.local;
        const std::uint64_t address = remotes_[raw(operation.window)].address + operation.offset;
        ucp_rkey_h key = remotes_[raw(operation.window)].key.get();
        switch (operation.kind) {
        case Operation::Kind::put:
            return ucp_put_nbx(ep_, local.data, local.size, address, key, &params);
        case Operation::Kind::get:
            return ucp_get_nbx(ep_, local.data, local.size, address, key, &params);
        case Operation::Kind::atomic:
            return apply(operation, address, key, params);
        case Operation::Kind::message: {
            // Without the handle, a rendezvous that fails would not end until the region does.
            if (operation.region != nullptr) {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
                params.memh = static_cast<ucp_mem_h>(operation.region->handle());
            }
            MessageHeader label{};
            std::memcpy(&label, local.data, sizeof(label));
            return ucp_tag_send_nbx(ep_, local.data + sizeof(label), label.size(), label.word,
                                    &params);
        }
        case Operation::Kind::fence:
            return UCS_STATUS_PTR(ucp_worker_fence(session_.worker));
        default:
            return ucp_ep_flush_nbx(ep_, &params);
        }
    }

    // A narrow operand is the start of the wide one, on a little-endian machine.
    ucs_status_ptr_t apply(Operation& operation, std::uint64_t address, ucp_rkey_h key,
                           ucp_request_param_t& params)
    {
        // In the order of uct_atomic_op_t.
        constexpr std::array codes{UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND,  UCP_ATOMIC_OP_OR,
                                   UCP_ATOMIC_OP_XOR, UCP_ATOMIC_OP_SWAP, UCP_ATOMIC_OP_CSWAP};
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        params.datatype = ucp_dt_make_contig(operation.width);
        if (operation.local.size != 0) {
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
            params.reply_buffer = operation.local.data;
        }
        const bool compares = operation.atomic == UCT_ATOMIC_OP_CSWAP;
        if (compares) {
            std::memcpy(operation.local.data, &operation.operand, operation.width);
        }
        return ucp_atomic_op_nbx(ep_, codes[operation.atomic],
                                 compares ? &operation.compared : &operation.operand, 1, address,
                                 key, &params);
    }

    const test::UcpSession& session_;
    const std::function<void()> on_loss_;
    ucp_ep_h ep_ = nullptr;
    std::array<Remote, memory_count> remotes_;
};

class UcpTransport : public Transport {
public:
    explicit UcpTransport(Reader& reader)
        : reader_(reader),
          session_(UCS_THREAD_MODE_SINGLE,
                   UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 | UCP_FEATURE_WAKEUP)
    {
    }

    ~UcpTransport() override
    {
        while (!receipts_.empty()) {
            UcpTransport::progress();
        }
    }

    [[nodiscard]] bool keeps_order() const override { return false; }

    // From 1.16, none of UCP's protocols for atomics works in peer-failure mode, on any transport.
    [[nodiscard]] bool has_atomics() const override { return UCP_API_MINOR < 16; }
    [[nodiscard]] std::size_t longest_message() const override { return 4 * MiB; }

    std::unique_ptr<Region> allocate(std::size_t size) override
    {
        return std::make_unique<RegionOf<test::UcpWindow>>(session_, Bytes{nullptr, size}, true);
    }
    std::unique_ptr<Region> expose(Bytes bytes) override
    {
        return std::make_unique<RegionOf<test::UcpWindow>>(session_, bytes);
    }

    [[nodiscard]] Blob address() const override { return session_.address(); }

    std::unique_ptr<Endpoint> connect(const Blob& address, std::function<void()> on_loss) override
    {
        auto channel = std::make_unique<UcpChannel>(session_, std::move(on_loss));
        return channel->connect(address) ? std::move(channel) : nullptr;
    }

    bool progress() override
    {
        bool is_eventful = ucp_worker_progress(session_.worker) != 0;
        ucp_tag_recv_info_t found{};
        while (ucp_tag_message_h message = ucp_tag_probe_nb(session_.worker, 0, 0, 1, &found)) {
            reader_.on_arrival({found.sender_tag}, found.length);
            receive(message, {found.sender_tag});
            is_eventful = true;
        }
        receipts_.remove_if([this](Receipt& receipt) { return has_ended(receipt); });
        return is_eventful;
    }

    bool arm() override { return ucp_worker_arm(session_.worker) == UCS_OK; }
    [[nodiscard]] int descriptor() const override
    {
        int number = -1;
        test::must(ucp_worker_get_efd(session_.worker, &number));
        return number;
    }

private:
    struct Receipt {
        MessageHeader label;
        Blob contents;
        Clock::time_point since;
        ucs_status_ptr_t request;
    };

    void receive(ucp_tag_message_h message, MessageHeader label)
    {
        const ucp_request_param_t plain{};
        Blob contents(label.size());
        ucs_status_ptr_t request =
            ucp_tag_msg_recv_nbx(session_.worker, contents.data(), label.size(), message, &plain);
        receipts_.push_back({label, std::move(contents), Clock::now(), request});
    }

    bool has_ended(Receipt& receipt)
    {
        const bool is_request = UCS_PTR_IS_PTR(receipt.request);
        const ucs_status_t status = is_request ? ucp_request_check_status(receipt.request)
                                               : UCS_PTR_STATUS(receipt.request);
        if (status == UCS_INPROGRESS) {
            check_patience(receipt.since, "the rest of a message from", Api::ucp,
                           receipt.label.sender());
            return false;
        }
        if (is_request) {
            ucp_request_free(receipt.request);
        }
        reader_.on_contents(receipt.label, test::all_of(receipt.contents), status);
        return true;
    }

    Reader& reader_;
    std::list<Receipt> receipts_;
    test::UcpSession session_;
};

}  // namespace

std::unique_ptr<Transport> open_ucp_transport(Reader& reader)
{
    // A tagged receive never ends if the sender dies between the fragments of an eager message, and
    // cannot be cancelled. Below this, a message is one fragment.
    ::setenv("UCX_RNDV_THRESH", "16k", 0);
    return std::make_unique<UcpTransport>(reader);
}

}  // namespace zipc::soak
