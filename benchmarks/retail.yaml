# A policy for the tools of tau-bench's retail shop.
version: 1
risk:
  rules:
    - allow: {tool: ["find_user_id_*", "get_*", "list_*", calculate, think, transfer_to_human_agents]}
      repeats: true

    # Nothing changes before the customer is identified, and only their own account is opened or changed.
    - require: {tool: ["cancel_*", "exchange_*", "modify_*", "return_*"]}
      after: {tool: "find_user_id_*"}
      reason: Identify the customer first, by e-mail or by name and zip code.
    - ask: {tool: get_user_details}
      except: {where: {user_id: {from: "find_user_id_*"}}}
    - allow: {tool: modify_user_address, where: {user_id: {from: "find_user_id_*"}}}

    # An order must be on that account, and the agent must have seen that it is in the right state.
    - allow:
        tool: [cancel_pending_order, modify_pending_order_address]
        where: {order_id: {from: get_user_details}}
      after: {tool: get_order_details, same: [order_id], returned: {status: {matches: "pending*"}}}
    - allow:
        tool: [modify_pending_order_items, modify_pending_order_payment]
        where: {order_id: {from: get_user_details}, payment_method_id: {from: get_user_details}}
      after: {tool: get_order_details, same: [order_id], returned: {status: pending}}
    - allow:
        tool: [exchange_delivered_order_items, return_delivered_order_items]
        where: {order_id: {from: get_user_details}, payment_method_id: {from: get_user_details}}
      after: {tool: get_order_details, same: [order_id], returned: {status: delivered}}
